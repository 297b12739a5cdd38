"""Checks that each message took effect once, in order, and as its own tenant."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torture.checker.logs import Name, Sent
from torture.checker.verdict import Verdict
from torture.workload import Message


class Effect(NamedTuple):
    kind: str
    key: str
    number: int
    cents: int
    tenant: str = ""  # in the handler's context variable
    visible: str | None = None  # the tenants that row-level security let it see; None on SQLite

    @property
    def name(self) -> Name:
        return self[:3]


# The kinds and numbers of a message's effects, where that is not one effect of its own kind and number.
_EFFECTS = {
    "payout": [("receipt", None)],
    "order": [("charge", 1), ("shipment", 1)],
    "line": [("total", 1)],
    "trip": [("reserve", 1), ("reserve", 2)],
    "confirmation": [("booking", 1), ("booking", 1)],  # It has the cents of both rooms.
}


def _effects_of(messages: Iterable[Message]) -> Iterator[Effect]:
    for each in messages:
        for kind, number in _EFFECTS.get(each.kind, [(each.kind, None)]):
            yield Effect(kind, each.key, number or each.number, each.cents, each.tenant)


class Expectation:
    """The effects that the senders' record calls for, given those that have happened."""

    def __init__(self, record: Iterable[Sent], happened: set[Name]) -> None:
        self.effects: dict[Name, Effect] = {}
        self.unordered: set[Name] = set()
        for sent in record:
            caused = list(_effects_of(sent.messages))
            if sent.answer == "accepted":
                self._add(caused)
            elif sent.answer == "in doubt" and any(each.name in happened for each in caused):
                # It is all or nothing. It may have overlapped later sends, so it has no place in the order.
                self._add(caused)
                self.unordered.update(each.name for each in caused)
            elif sent.answer in ("cancelled", "maybe cancelled"):
                self._cancel(sent, caused, happened)

    def _add(self, effects: Iterable[Effect]) -> None:
        for each in effects:
            earlier = self.effects.get(each.name)
            self.effects[each.name] = each._replace(cents=earlier.cents + each.cents) if earlier else each

    def _cancel(self, sent: Sent, caused: list[Effect], happened: set[Name]) -> None:
        [message] = sent.messages
        may_stand = message.kind == "trip" or sent.answer == "maybe cancelled"
        for each in caused:
            if not (may_stand and each.name in happened):
                del self.effects[each.name]
        release = Effect("release", message.key, 1, message.cents, message.tenant)
        # A trip that has reserved a room must release it. One that had only begun may do so too.
        if message.kind == "trip" and any(each.name in happened for each in (*caused, release)):
            self._add([release])


def verify(
    verdict: Verdict,
    record: Sequence[Sent],
    effects: Sequence[Effect],
    unfinished: Sequence[tuple[str | None, str]],
) -> None:
    """`effects` are in the order written. `unfinished` has the key and state of what is still in a store."""
    for sent in record:
        verdict.checked[sent.answer] += len(sent.messages)
    for each in unfinished:
        verdict.find("stuck", each)
    happened, held_keys = {each.name for each in effects}, {key for key, _ in unfinished}
    expectation = Expectation(record, happened)
    for name in expectation.effects:
        if name not in happened and name[1] not in held_keys:
            verdict.find("lost", name)

    seen: set[Name] = set()
    latest: dict[tuple[str, str], int] = {}
    for effect in effects:
        name, expected = effect.name, expectation.effects.get(effect.name)
        if name in seen:
            verdict.find("doubled", name)
            continue
        seen.add(name)
        if expected is None or expected.cents != effect.cents:
            verdict.find("wrong", f"{effect}, where the senders' record calls for {expected}")
            continue
        if effect.tenant != expected.tenant or effect.visible not in (None, expected.tenant):
            verdict.find("leaked", f"{effect} belongs to {expected.tenant or 'no tenant'}")
        if name in expectation.unordered:
            continue
        if effect.number < latest.get(name[:2], 0):
            verdict.find("reordered", f"{name} came after {latest[name[:2]]}")
        else:
            latest[name[:2]] = effect.number


def verify_balances(
    verdict: Verdict,
    effects: Iterable[Effect],
    transfers: Iterable[tuple[str, int, int, str]],
    balances: dict[str, int],
) -> None:
    expected: Counter[str] = Counter()
    for each in effects:
        if each.kind == "payment":
            expected[each.key] += each.cents
    for payer, _, cents, payee in transfers:
        expected[payer] -= cents
        expected[payee] += cents
    for account in sorted(expected.keys() | balances.keys()):
        if balances.get(account) != expected[account]:
            verdict.find(
                "wrong", f"{account} has {balances.get(account)}, and should have {expected[account]}"
            )
