"""Compares the retailer's tables with what the outside world sent, received and promised.

A crash or a busy machine may make a supplier miss a deadline. The tables must then record the miss,
and the late message must exist as a dead letter.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from postroad.demo.retail.messages import Units, requisition_of
from postroad.demo.simulation import scenario
from postroad.demo.simulation.retail_db import RetailDatabase
from postroad.demo.simulation.suppliers import Received
from postroad.demo.simulation.traffic import Traffic
from postroad.formats import read_messages
from postroad.operations.dead.letters import DeadLetter

_EXPECTED = {
    ("compare_prices", "expired"): "past the cut-off",
    ("compare_prices", "late"): "late quote",
    ("check_line", "unmet"): "unknown product",
    ("gather_lines", "late"): "late check",
    ("gather_answers", "late"): "late confirmation",
    ("purchase", "late"): "late despatch advice",
}
_FILE_SUBSCRIPTIONS = ("normalize", "keep_fault")


@dataclass
class Finding:
    subject: str
    counted: str
    faults: list[str]


class Audit:
    def __init__(
        self, db: RetailDatabase, traffic: Traffic, received: Path, dead: Sequence[DeadLetter]
    ) -> None:
        self._db, self._traffic, self._dead = db, traffic, dead
        self._received = [each for path in received.glob("*.json") for each in read_messages(path, Received)]
        self._orders = {
            id: rest for id, *rest in db.rows("select id, supplier, centre, state from purchase_order")
        }
        self._ordered: dict[str, Units] = defaultdict(dict)
        self._confirmed: dict[str, dict[str, int | None]] = defaultdict(dict)
        lines = "select purchase_order, item, ordered, confirmed from order_line order by number"
        for order, item, ordered, confirmed in db.rows(lines):
            self._ordered[order][item], self._confirmed[order][item] = ordered, confirmed
        self._reviews = set(db.rows("select subject, item from review"))
        # The scenario cannot predict the orders that the user answers with files of their own.
        files = db.rows("select purchase_order, file from confirmation")
        self._user_orders = {order for order, file in files if not file.startswith(scenario.FILE_PREFIXES)}

    def findings(self) -> list[Finding]:
        db, traffic = self._db, self._traffic
        booked = db.number("select count(*) from entry")
        cents = db.number("select sum(cents) from account")
        products = db.number("select count(*) from product")
        outcomes = Counter(state for (state,) in db.rows("select state from requisition order by id"))
        files = db.number("select count(*) from archive")
        units = db.number("select sum(confirmed) from stock")
        causes = Counter(_EXPECTED.get((each.subscription, each.reason), each.reason) for each in self._dead)
        return [
            Finding(
                "Payments",
                f"{traffic.payments.total():,} sent with {traffic.duplicates:,} duplicates; "
                f"{booked:,} booked in order, worth {cents / 100:,.2f}",
                [*self._payments()],
            ),
            Finding(
                "Catalogue",
                f"{len(scenario.PRODUCTS)} products sent before their suppliers; {products} saved",
                [*self._catalogue()],
            ),
            Finding(
                "Requisitions",
                f"{len(traffic.requisitions):,} raised: {_listed(outcomes)}",
                [*self._requisitions()],
            ),
            Finding(
                "Orders",
                f"{len(self._orders):,} issued, {len(self._received):,} received; {files:,} answers archived",
                [*self._deliveries(), *self._confirmations()],
            ),
            Finding(
                "Stock",
                f"{units:,} units confirmed, equal in stock, at the docks and in replenishment",
                [*self._stock()],
            ),
            Finding("Dead letters", f"{len(self._dead):,} kept: {_listed(causes)}", [*self._dead_letters()]),
        ]

    def _payments(self) -> Iterator[str]:
        rows, sent = self._db.rows, self._traffic
        expected = {account: (count, sent.cents[account]) for account, count in sent.payments.items()}
        for name, query in (
            ("the balance", "select id, entries, cents from account"),
            ("the ledger", "select account, count(*), sum(cents) from entry group by account"),
        ):
            yield from _differences(name, {id: (count, cents) for id, count, cents in rows(query)}, expected)
        out_of_order = "select account, min(number) from entry where number <> position group by 1"
        for account, number in rows(out_of_order):
            yield f"payment {number} of {account} was booked out of order"
        [takings] = rows("select payments, cents from takings")
        if takings != (total := (sent.payments.total(), sent.cents.total())):
            yield f"the takings of all accounts is {takings}, and not {total}"

    def _catalogue(self) -> Iterator[str]:
        tables: dict[str, Sequence[tuple[object, ...]]] = {
            "supplier": [*map(astuple, scenario.SUPPLIERS)],
            "category": [*map(astuple, scenario.CATEGORIES)],
            "product": [*map(astuple, scenario.PRODUCTS)],
        }
        for table, sent in tables.items():
            saved = {row[0]: tuple(row) for row in self._db.rows(f"select * from {table}")}
            yield from _differences(f"the {table} record", saved, {row[0]: row for row in sent})

    def _requisitions(self) -> Iterator[str]:
        states = dict(self._db.rows("select id, state from requisition"))
        quotes, orders = defaultdict(list), defaultdict(list)
        for requisition, supplier in self._db.rows("select requisition, supplier from quote"):
            quotes[requisition].append(supplier)
        for order in sorted(self._orders):
            orders[requisition_of(order)].append(order)
        for requisition in self._traffic.requisitions:
            needed, own = scenario.needs(requisition), orders[requisition]
            ends = [self._orders[order][2] for order in own]
            if scenario.case_of(requisition) is scenario.Case.PAST_CUT_OFF:
                expected = "nothing ordered" if own else "missed cut-off"
            else:
                expected = "despatched" if ends[-1:] == ["confirmed"] else "for review"
            if states.get(requisition) != expected and not self._user_orders.intersection(own):
                yield f"requisition {requisition} is {states.get(requisition, 'lost')}, and not {expected}"
            if expected == "for review" and (requisition, None) not in self._reviews:
                yield f"requisition {requisition} failed, and is not listed for review"
            ranked = sorted(quotes[requisition], key=lambda supplier: scenario.price(supplier, requisition))
            if [self._orders[order][0] for order in own] != ranked[: len(own)] or {*ends[:-1]} - {"refused"}:
                yield f"requisition {requisition} did not go to the cheapest supplier that would take it"
            if any(scenario.is_slow(supplier, requisition) for supplier in ranked):
                yield f"requisition {requisition} took a quote that came after the deadline"
            valid = {item: n for item, n in needed.items() if (requisition, item) not in self._reviews}
            for order in own:
                if self._ordered[order] != valid or {scenario.DELISTED_ITEM, scenario.UNKNOWN_ITEM} & {
                    *valid
                }:
                    yield f"order {order} does not hold the lines that passed the check"

    def _deliveries(self) -> Iterator[str]:
        contracts = {supplier.id: supplier.contract for supplier in scenario.SUPPLIERS}
        addresses = {centre.id: centre.address for centre in scenario.CENTRES}
        arrived = defaultdict(list)
        for each in self._received:
            arrived[each.order].append(each)
        issued = {
            order: [Received(order, supplier, contracts[supplier], addresses[centre], self._ordered[order])]
            for order, (supplier, centre, _) in self._orders.items()
        }
        yield from _differences("the suppliers' copy", arrived, issued)

    def _confirmations(self) -> Iterator[str]:
        late = Counter(each.key for each in self._dead if each.subscription == "gather_answers")
        archived = Counter(name for (name,) in self._db.rows("select name from archive"))
        for (file,) in self._db.rows("select file from confirmation"):
            if file.startswith(scenario.FILE_PREFIXES) and archived[file] != 1:
                yield f"{file} is in the archive {archived[file]} times"
        for order in self._orders.keys() - self._user_orders:
            promised = scenario.promised(order, self._ordered[order])
            for item, confirmed in self._confirmed[order].items():
                if confirmed is None and (order, item) not in self._reviews:
                    yield f"{item} of order {order} is neither confirmed nor listed for review"
                elif confirmed != promised.get(item) and not (confirmed is None and late[order]):
                    yield f"{item} of order {order} is confirmed as {confirmed}, and not {promised.get(item)}"

    def _stock(self) -> Iterator[str]:
        by_item, by_centre, by_requisition, shipped = (Counter[str]() for _ in range(4))
        for order, (_, centre, _) in self._orders.items():
            shipped.update(scenario.promised(order, self._ordered[order]))
            for item, confirmed in self._confirmed[order].items():
                by_item[item] += confirmed or 0
                by_centre[centre] += confirmed or 0
                by_requisition[requisition_of(order)] += confirmed or 0
        for name, query, expected in (
            ("the confirmed stock", "select item, confirmed from stock", by_item),
            ("the despatched stock", "select item, despatched from stock", shipped),
            ("the dock plan", "select centre, expected from dock", by_centre),
            ("the cover", "select id, covered from requisition", by_requisition),
        ):
            yield from _differences(name, {key: n for key, n in self._db.rows(query) if n}, +expected)

    def _dead_letters(self) -> Iterator[str]:
        for letter in self._dead:
            is_from_user_file = letter.subscription in _FILE_SUBSCRIPTIONS and not any(
                name in letter.error for name in scenario.FILE_PREFIXES
            )
            is_user_conflict = letter.reason == "conflict" and self._user_orders
            is_from_user = is_from_user_file or letter.key in self._user_orders or is_user_conflict
            if (letter.subscription, letter.reason) not in _EXPECTED and not is_from_user:
                yield f"{letter.subscription} has a dead letter ({letter.reason}): {letter.error}"


def _differences(name: str, found: Mapping[Any, object], expected: Mapping[Any, object]) -> Iterator[str]:
    for key in sorted({*found, *expected}):
        if found.get(key) != expected.get(key):
            yield f"{name} of {key} is {found.get(key)}, and not {expected.get(key)}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"
