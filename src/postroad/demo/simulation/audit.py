"""Holds the retailer's tables against what the outside world sent, received and promised.

A crash or a busy machine may make a supplier miss a deadline. The books must then say so, and the
late message must be there to prove it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from postroad.demo.retail.messages import Units, requisition_of
from postroad.demo.simulation import script
from postroad.demo.simulation.books import Books
from postroad.demo.simulation.suppliers import Received
from postroad.demo.simulation.traffic import Traffic
from postroad.formats import read_messages
from postroad.operations.dead.letters import DeadLetter

_DESERVED = {
    ("compare_prices", "expired"): "past the cut-off",
    ("compare_prices", "late"): "late quote",
    ("check_line", "unmet"): "unknown product",
    ("gather_lines", "late"): "late check",
    ("gather_answers", "late"): "late confirmation",
    ("purchase", "late"): "late despatch advice",
}
_OF_FILES = ("normalize", "keep_fault")


@dataclass
class Finding:
    subject: str
    counted: str
    faults: list[str]


class Audit:
    def __init__(self, books: Books, traffic: Traffic, received: Path, dead: Sequence[DeadLetter]) -> None:
        self._books, self._traffic, self._dead = books, traffic, dead
        self._received = [each for path in received.glob("*.json") for each in read_messages(path, Received)]
        self._orders = {
            id: rest for id, *rest in books.rows("select id, supplier, centre, state from purchase_order")
        }
        self._ordered: dict[str, Units] = defaultdict(dict)
        self._confirmed: dict[str, dict[str, int | None]] = defaultdict(dict)
        lines = "select purchase_order, item, ordered, confirmed from order_line order by number"
        for order, item, ordered, confirmed in books.rows(lines):
            self._ordered[order][item], self._confirmed[order][item] = ordered, confirmed
        self._reviews = set(books.rows("select subject, item from review"))
        # What a person's own file does to an order is not in the script.
        files = books.rows("select purchase_order, file from confirmation")
        self._by_hand = {order for order, file in files if not file.startswith(script.FILE_PREFIXES)}

    def findings(self) -> list[Finding]:
        books, traffic = self._books, self._traffic
        booked, cents = (
            books.number("select count(*) from entry"),
            books.number("select sum(cents) from account"),
        )
        products = books.number("select count(*) from product")
        outcomes = Counter(state for (state,) in books.rows("select state from requisition order by id"))
        files = books.number("select count(*) from archive")
        units = books.number("select sum(confirmed) from stock")
        causes = Counter(_DESERVED.get((each.subscription, each.reason), each.reason) for each in self._dead)
        return [
            Finding(
                "Payments",
                f"{traffic.payments.total():,} sent with {traffic.repeats:,} repeats; "
                f"{booked:,} booked in order, worth {cents / 100:,.2f}",
                [*self._payments()],
            ),
            Finding(
                "Catalogue",
                f"{len(script.PRODUCTS)} products sent before their suppliers; {products} saved",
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
                f"{units:,} units confirmed, alike in stock, at the docks and in replenishment",
                [*self._stock()],
            ),
            Finding("Dead letters", f"{len(self._dead):,} kept: {_listed(causes)}", [*self._dead_letters()]),
        ]

    def _payments(self) -> Iterator[str]:
        rows, sent = self._books.rows, self._traffic
        expected = {account: (count, sent.cents[account]) for account, count in sent.payments.items()}
        for name, query in (
            ("the balance", "select id, entries, cents from account"),
            ("the ledger", "select account, count(*), sum(cents) from entry group by account"),
        ):
            yield from _differences(name, {id: (count, cents) for id, count, cents in rows(query)}, expected)
        for account, number in rows(
            "select account, min(number) from entry where number <> position group by 1"
        ):
            yield f"payment {number} of {account} was booked out of its turn"
        takings = {"all accounts": tuple(rows("select payments, cents from takings")[0])}
        yield from _differences(
            "the takings", takings, {"all accounts": (sent.payments.total(), sent.cents.total())}
        )

    def _catalogue(self) -> Iterator[str]:
        tables: dict[str, Sequence[tuple[object, ...]]] = {
            "supplier": [*map(astuple, script.SUPPLIERS)],
            "category": [*map(astuple, script.CATEGORIES)],
            "product": [*map(astuple, script.PRODUCTS)],
        }
        for table, sent in tables.items():
            saved = {row[0]: tuple(row) for row in self._books.rows(f"select * from {table}")}
            yield from _differences(f"the {table} record", saved, {row[0]: row for row in sent})

    def _requisitions(self) -> Iterator[str]:
        states = dict(self._books.rows("select id, state from requisition"))
        quotes, orders = defaultdict(list), defaultdict(list)
        for requisition, supplier in self._books.rows("select requisition, supplier from quote"):
            quotes[requisition].append(supplier)
        for order in sorted(self._orders):
            orders[requisition_of(order)].append(order)
        for requisition in self._traffic.requisitions:
            needed, own = script.needs(requisition), orders[requisition]
            ends = [self._orders[order][2] for order in own]
            if script.story_of(requisition) is script.Story.PAST_CUT_OFF:
                expected = "nothing ordered" if own else "missed cut-off"
            else:
                expected = "despatched" if ends[-1:] == ["confirmed"] else "for review"
            if states.get(requisition) != expected and not self._by_hand.intersection(own):
                yield f"requisition {requisition} is {states.get(requisition, 'lost')}, and not {expected}"
            if expected == "for review" and (requisition, None) not in self._reviews:
                yield f"requisition {requisition} failed, and is not listed for review"
            ranked = sorted(quotes[requisition], key=lambda supplier: script.price(supplier, requisition))
            if [self._orders[order][0] for order in own] != ranked[: len(own)] or {*ends[:-1]} - {"refused"}:
                yield f"requisition {requisition} did not go to the cheapest supplier that would take it"
            if any(script.is_slow(supplier, requisition) for supplier in ranked):
                yield f"requisition {requisition} took a quote that came after the deadline"
            sound = {item: n for item, n in needed.items() if (requisition, item) not in self._reviews}
            for order in own:
                if self._ordered[order] != sound or {script.DELISTED_ITEM, script.UNKNOWN_ITEM} & {*sound}:
                    yield f"order {order} does not hold the lines that passed the check"

    def _deliveries(self) -> Iterator[str]:
        contracts = {supplier.id: supplier.contract for supplier in script.SUPPLIERS}
        addresses = {centre.id: centre.address for centre in script.CENTRES}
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
        archived = Counter(name for (name,) in self._books.rows("select name from archive"))
        for (file,) in self._books.rows("select file from confirmation"):
            if file.startswith(script.FILE_PREFIXES) and archived[file] != 1:
                yield f"{file} is in the archive {archived[file]} times"
        for order in self._orders.keys() - self._by_hand:
            promised = script.promised(order, self._ordered[order])
            for item, confirmed in self._confirmed[order].items():
                if confirmed is None and (order, item) not in self._reviews:
                    yield f"{item} of order {order} is neither confirmed nor listed for review"
                elif confirmed != promised.get(item) and not (confirmed is None and late[order]):
                    yield f"{item} of order {order} is confirmed as {confirmed}, and not {promised.get(item)}"

    def _stock(self) -> Iterator[str]:
        by_item, by_centre, by_requisition, shipped = (Counter[str]() for _ in range(4))
        for order, (_, centre, _) in self._orders.items():
            shipped.update(script.promised(order, self._ordered[order]))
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
            yield from _differences(name, {key: n for key, n in self._books.rows(query) if n}, +expected)

    def _dead_letters(self) -> Iterator[str]:
        for letter in self._dead:
            of_a_file = letter.subscription in _OF_FILES and not any(
                name in letter.error for name in script.FILE_PREFIXES
            )
            is_a_persons = (
                of_a_file or letter.key in self._by_hand or (letter.reason == "conflict" and self._by_hand)
            )
            if (letter.subscription, letter.reason) not in _DESERVED and not is_a_persons:
                yield f"{letter.subscription} has a dead letter ({letter.reason}): {letter.error}"


def _differences(name: str, found: Mapping[Any, object], expected: Mapping[Any, object]) -> Iterator[str]:
    for key in sorted({*found, *expected}):
        if found.get(key) != expected.get(key):
            yield f"{name} of {key} is {found.get(key)}, and not {expected.get(key)}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"
