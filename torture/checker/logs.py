"""Reads the campaign's own logs. Their times are of the monotonic clock, which all processes share."""

import heapq
import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from torture.workload import Message

Name = tuple[str, str, int]  # a kind, a key and a number


class Sent(NamedTuple):
    messages: Sequence[Message]
    # "accepted", "in doubt" or "rolled back" for a send.
    # "cancelled", "maybe cancelled" or "too late" for a cancellation.
    answer: str
    at: float = 0


class Run(NamedTuple):
    at: float
    service: str
    name: Name


class Disturbance(NamedTuple):
    """A time in which a fault may have interrupted a service's runs, or with no `service` anyone's."""

    since: float
    until: float
    service: str | None


def _lines(path: Path) -> Iterator[Any]:
    if path.exists():
        with path.open() as file:
            yield from map(json.loads, file)


def read_sent(folder: Path) -> Iterator[Sent]:
    for path in sorted(folder.glob("sent-*.jsonl")):
        lines = _lines(path)
        for (at, messages), answer in zip_longest(lines, lines, fillvalue="in doubt"):
            yield Sent([Message(*each) for each in messages], answer, at)


def read_runs(folder: Path) -> Iterator[Run]:
    def of_service(path: Path) -> Iterator[Run]:
        for at, kind, names in sorted(_lines(path)):
            yield from (Run(at, path.stem, (kind, key, number)) for key, number in names)

    return heapq.merge(*map(of_service, folder.glob("*.runs")))


def read_disturbances(folder: Path) -> list[Disturbance]:
    return [Disturbance(*each) for each in _lines(folder / "disturbances.jsonl")]


def read_deadlocks(folder: Path) -> list[str]:
    path = folder / "deadlocks.log"
    return path.read_text().splitlines() if path.exists() else []
