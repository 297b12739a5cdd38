"""The one labelled state row of an open group, gap or instance, which operators read without the code."""

from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from postroad.core.messages.outgoing import Outgoing

MAX_SHOWN = 100  # missing numbers that a description lists


class OpenGroup(msgspec.Struct, omit_defaults=True):
    """Small whatever the group's size, as every part rewrites it. The parts have rows of their own."""

    key: str
    deadline: float
    timer: str
    count: int = 0
    bytes_held: int = 0
    size: int | None = None
    numbers: bytes | None = b""  # bit n is set once part n is here; None if the parts are not numbered
    expected: list[str] | None = None  # for a scatter-gather, those who have yet to answer
    replies: int = 0
    outer: str | None = None  # the splits that all its parts belong to

    def has(self, number: int) -> bool:
        bits = self.numbers or b""
        return number // 8 < len(bits) and bool(bits[number // 8] >> number % 8 & 1)

    def mark(self, number: int) -> None:
        if self.numbers is not None:
            bits = bytearray(self.numbers.ljust(number // 8 + 1, b"\0"))
            bits[number // 8] |= 1 << number % 8
            self.numbers = bytes(bits)

    @property
    def highest(self) -> int:
        return max(0, int.from_bytes(self.numbers or b"", "little").bit_length() - 1)

    def missing(self) -> list[int]:
        if self.numbers is None or self.count == self.size or self.highest > (self.size or self.highest):
            return []
        return [number for number in range(1, (self.size or self.highest) + 1) if not self.has(number)]


class Run(msgspec.Struct, array_like=True):
    """Consecutive numbers in a resequencer's buffer, and when the earliest of them arrived."""

    first: int
    last: int
    since: float


class OpenGap(msgspec.Struct):
    next: int
    runs: list[Run] = []
    deadline: float = 0.0
    timer: str | None = None
    overdue: bool = False

    @property
    def buffered(self) -> int:
        return sum(run.last - run.first + 1 for run in self.runs)

    def missing(self) -> list[int]:
        starts = [self.next, *(run.last + 1 for run in self.runs)]
        holes = (range(start, run.first) for start, run in zip(starts, self.runs, strict=False))
        return list(islice((number for hole in holes for number in hole), MAX_SHOWN))


class PendingTimer(msgspec.Struct):
    id: str
    due: float


class Compensation(msgspec.Struct):
    outgoing: Outgoing
    body: str | None  # as text rather than base64, so that a claim check finds its references

    @classmethod
    def of(cls, outgoing: Outgoing) -> "Compensation":
        body = None if outgoing.body is None else outgoing.body.decode("latin-1")
        return cls(msgspec.structs.replace(outgoing, body=None), body)

    def restored(self) -> Outgoing:
        body = None if self.body is None else self.body.encode("latin-1")
        return msgspec.structs.replace(self.outgoing, body=body)


class OpenInstance(msgspec.Struct):
    state: msgspec.Raw
    step: str  # the last that ran
    timers: dict[str, PendingTimer] = {}
    compensations: list[Compensation] = []


def describe(label: str, value: bytes) -> dict[str, Any]:
    """A labelled row as JSON data, with a line of text under "summary" and times under "timers"."""
    if label == "group":
        return _group(msgspec.json.decode(value, type=OpenGroup))
    if label == "gap":
        return _gap(msgspec.json.decode(value, type=OpenGap))
    if label == "instance":
        return _instance(msgspec.json.decode(value, type=OpenInstance))
    return {"summary": label, "timers": {}}


def _group(group: OpenGroup) -> dict[str, Any]:
    missing = (group.expected or group.missing())[:MAX_SHOWN]
    of = "" if group.size is None else f" of {group.size:,}"
    return {
        "summary": f"has {group.count:,}{of}" + (f", lacks {listed(missing)}" if missing else ""),
        "key": group.key,
        "received": group.count,
        "size": group.size,
        "missing": missing,
        "timers": {"timeout": _time(group.deadline)},
    }


def _gap(gap: OpenGap) -> dict[str, Any]:
    missing = gap.missing()
    lacks = f"lacks {listed(missing)}" if missing else f"releases {gap.next}"
    return {
        "summary": f"{lacks}, holds {gap.buffered:,}" + (", timed out" if gap.overdue else ""),
        "next": gap.next,
        "buffered": gap.buffered,
        "missing": missing,
        "timers": {} if gap.overdue else {"timeout": _time(gap.deadline)},
    }


def _instance(instance: OpenInstance) -> dict[str, Any]:
    return {
        "summary": f"last ran {instance.step}",
        "state": msgspec.json.decode(instance.state),
        "compensations": [each.outgoing.type for each in instance.compensations],
        "timers": {name: _time(alarm.due) for name, alarm in instance.timers.items()},
    }


def listed(items: list[Any]) -> str:
    return ", ".join(map(str, items[:5])) + (" and more" if len(items) > 5 else "")


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
