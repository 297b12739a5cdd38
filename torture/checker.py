"""Compares the application's tables with the senders' record. It imports nothing of Postroad."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from torture.database import query

FINDINGS = ("lost", "doubled", "reordered", "stuck", "wrong")

Name = tuple[str, str, int]  # an effect's kind, key and number
Row = tuple[str, str, int, int]  # a Name, and the amount in cents

_EFFECTS = {"payout": ["receipt"], "order": ["charge", "shipment"], "line": ["total"]}
_EXAMPLES = 5
_UNPLANNED_FAILURES = """
    select error from postroad.failure
    where error not like '%a planned failure' and error not like 'the worker %'
"""


class Sent(NamedTuple):
    messages: Sequence[Row]
    answer: str  # "accepted", "in doubt" or "rolled back"


@dataclass
class Verdict:
    accepted: int = 0
    in_doubt: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)

    def find(self, finding: str, what: object) -> None:
        self.counts[finding] += 1
        if self.counts[finding] <= _EXAMPLES:
            self.examples.append(f"{finding}: {what}")


def read_record(folder: Path) -> Iterator[Sent]:
    for path in sorted(folder.glob("sent-*.jsonl")):
        with path.open() as file:
            lines = map(json.loads, file)
            for messages, answer in zip_longest(lines, lines, fillvalue="in doubt"):
                yield Sent(messages, answer)


def effects_of(messages: Iterable[Row]) -> Iterator[tuple[Name, int]]:
    for kind, key, number, cents in messages:
        for effect in _EFFECTS.get(kind, [kind]):
            yield (effect, key, 1 if kind == "line" else number), cents


def expected_effects(record: Iterable[Sent]) -> Counter[Name]:
    """The cents of each effect that must be there."""
    expected: Counter[Name] = Counter()
    for sent in record:
        if sent.answer == "accepted":
            for name, cents in effects_of(sent.messages):
                expected[name] += cents
    return expected


def verify(
    record: Sequence[Sent],
    effects: Sequence[Row],
    balances: dict[str, int],
    unfinished: Sequence[tuple[str | None, str]],
) -> Verdict:
    """`effects` are in the order written. `unfinished` has the key and state of what is still in a store."""
    verdict, expected = Verdict(), expected_effects(record)
    happened = {(kind, key, number) for kind, key, number, _ in effects}
    held_keys = {key for key, _ in unfinished}
    for each in unfinished:
        verdict.find("stuck", each)

    # A send in doubt is all or nothing. It may have overlapped later ones, so it has no place in the order.
    unordered: dict[Name, int] = {}
    for sent in record:
        if sent.answer == "accepted":
            verdict.accepted += len(sent.messages)
        elif sent.answer == "in doubt":
            verdict.in_doubt += len(sent.messages)
            if happened.intersection(possible := dict(effects_of(sent.messages))):
                unordered |= possible
    expected.update(unordered)
    for name in expected:
        if name not in happened and name[1] not in held_keys:
            verdict.find("lost", name)

    seen: set[Name] = set()
    latest: dict[tuple[str, str], int] = {}
    paid: Counter[str] = Counter()
    for kind, key, number, cents in effects:
        name = (kind, key, number)
        if kind == "payment":
            paid[key] += cents
        if name in seen:
            verdict.find("doubled", name)
            continue
        seen.add(name)
        if expected.get(name) != cents:
            verdict.find("wrong", f"{name} has {cents} cents, and {expected.get(name, 'none')} were accepted")
        elif number < latest.get((kind, key), 0) and name not in unordered:
            verdict.find("reordered", f"{name} came after {latest[kind, key]}")
        elif name not in unordered:
            latest[kind, key] = number
    for account in sorted(paid.keys() | balances.keys()):
        if balances.get(account) != paid[account]:
            verdict.find("wrong", f"{account} has {balances.get(account)}, and was paid {paid[account]}")
    return verdict


def check(folder: Path, urls: Iterable[str]) -> Verdict:
    effects, balances, unfinished, failures = [], {}, [], []
    for url in urls:
        effects += query(url, "select kind, key, number, cents from effect order by position")
        balances.update(query(url, "select account, cents from balance"))
        unfinished += query(
            url,
            "select m.key, m.channel || ' is ' || d.state || coalesce(': ' || d.error, '') "
            "from postroad.delivery d join postroad.message m on m.seq = d.message order by m.seq",
        )
        failures += query(url, _UNPLANNED_FAILURES)
    verdict = verify(list(read_record(folder)), effects, balances, unfinished)
    for (error,) in failures:
        verdict.find("wrong", f"a fault cost a message an attempt: {error}")
    return verdict
