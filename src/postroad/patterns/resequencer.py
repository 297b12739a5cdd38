"""Resequencer: runs a function on a key's messages in the order of their sequence numbers.

An early message is parked instead of being copied into the state, so that it still has its own run, retries
and dead letter.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, TypeAlias

import msgspec

from postroad.core.durations import Duration
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.delivery import Delivery
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.canonical import canonical_bytes
from postroad.patterns.open_state import GapState, NumberRange
from postroad.patterns.pattern import Pattern
from postroad.patterns.stateful import (
    Selector,
    SkipGap,
    Stateful,
    Timer,
    correlation_key,
    queued_at,
    whole_number,
)

OnGap: TypeAlias = Literal["wait", "skip"]

_NEXT, GAP = "next", "gap"  # names in a key's state, which also has an entry for each number seen
TURN = "number-"  # with a number after it, the wait of an early message
_read_gap = msgspec.json.Decoder(GapState).decode


class Resequencer(Stateful, Pattern):
    pattern = "resequencer"

    def __init__(
        self,
        function: Function,
        options: HandlerOptions,
        by: Selector,
        number: Selector,
        timeout: Duration,
        first: int,
        max_buffer: int,
        on_gap: OnGap,
    ) -> None:
        super().__init__(function, options)
        self.require(type(first) is int, "first= takes a whole number")
        self.require(type(max_buffer) is int and max_buffer > 0, "max_buffer= takes a whole number from 1")
        self.require(on_gap in ("wait", "skip"), "on_gap= takes 'wait' or 'skip'")
        self.rekeys = not self.is_declared_key(by)
        self._by, self._number = self.getter("by", by), self.getter("number", number)
        self._timeout = self.duration("timeout", timeout)
        self._first, self._max_buffer, self._on_gap = first, max_buffer, on_gap

    def key_getters(self) -> dict[str, object]:
        return {"": self._by}

    def key_of(self, delivery: Delivery, message: Any) -> str:
        whole_number("sequence number", self._number(message), self._first)
        return correlation_key(self._by(message))

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return _NEXT, GAP

    async def step(self, work: UnitOfWork) -> None:
        stored = await work.get_state(GAP)
        gap = _read_gap(stored) if stored else GapState(int(await work.get_state(_NEXT) or self._first))
        if type(work.message) is Timer:
            if gap.timer != work.delivery.id:
                return None
            self._time_out(work, gap)
        elif type(work.message) is SkipGap:
            if not gap.runs or gap.next != work.message.first:
                return work.skip()
            self._skip(work, gap, work.message.resume_at)
        elif (number := self._number(work.message)) == gap.next:
            await work.run(self.function, work.message)
            work.answer()
            work.set_state(f"#{number}", _fingerprint(work.delivery), keep=work.scope.retention)
            self._advance(work, gap, number + 1)
        elif number < gap.next or _is_buffered(gap, number):
            return await self._handle_duplicate(work, number, is_past=number < gap.next)
        elif gap.buffered >= self._max_buffer:
            full = f"{gap.buffered:,} messages of {work.key!r} already wait for number {gap.next}"
            return work.dead_letter(
                "unmet", f"{full}: retry this one when that has come, or raise max_buffer="
            )
        else:
            work.park(f"{TURN}{number}")
            work.set_state(f"#{number}", _fingerprint(work.delivery))
            insert_number(gap.runs, number, queued_at(work.delivery))
        return self._save(work, gap, was_open=stored is not None)

    async def _handle_duplicate(self, work: UnitOfWork, number: int, is_past: bool) -> None:
        earlier, this = await work.get_state(f"#{number}"), _fingerprint(work.delivery)
        if earlier is None:
            work.dead_letter("late", f"the sequence of {work.key!r} has gone on past number {number}")
        elif earlier != this:
            work.dead_letter("conflict", f"number {number} of {work.key!r} came before, with another body")
        elif not is_past:
            work.park(f"{TURN}{number}")  # The first copy is parked too, but may expire.

    def _advance(self, work: UnitOfWork, gap: GapState, to: int) -> None:
        gap.next = to
        work.set_state(_NEXT, str(to).encode())
        if gap.runs and gap.runs[0].first < to:
            gap.runs[0].first = to
            if gap.runs[0].last < to:
                del gap.runs[0]
        if _is_buffered(gap, to):
            work.wake(f"{TURN}{to}")
        if gap.overdue:
            gap.overdue, gap.timer = False, None

    def _time_out(self, work: UnitOfWork, gap: GapState) -> None:
        gap.timer, gap.overdue = None, False
        _forget_lost(work, gap)
        if not gap.runs or self._deadline(gap) > work.delivery.claimed_at + 0.001:
            return  # The gap that this timer was set for has been filled.
        if self._on_gap == "skip":
            self._advance(work, gap, gap.runs[0].first)
        else:
            # The dead letter remains the gap's timer, so that retrying it checks the gap again.
            gap.timer, gap.overdue = work.delivery.id, True
            work.dead_letter(
                "unmet",
                f"number {gap.next} of {work.key!r} did not come within {self._timeout:g} s, "
                f"and {gap.buffered:,} later ones wait for it",
            )

    def _skip(self, work: UnitOfWork, gap: GapState, resume_at: int) -> None:
        """A number that has come since the operator looked is not skipped."""
        _forget_lost(work, gap)
        self._advance(work, gap, min(resume_at, gap.runs[0].first) if gap.runs else resume_at)

    def _deadline(self, gap: GapState) -> float:
        return min(run.since for run in gap.runs) + self._timeout

    def _save(self, work: UnitOfWork, gap: GapState, was_open: bool) -> None:
        if gap.runs:
            gap.deadline = self._deadline(gap)
            gap.timer = gap.timer or self.start_timer(work, gap.deadline).id
            work.set_state(GAP, msgspec.json.encode(gap), label="gap")
        elif was_open:
            work.set_state(GAP, None)
            if gap.timer:
                work.cancel(gap.timer)


def _forget_lost(work: UnitOfWork, gap: GapState) -> None:
    if _is_buffered(gap, gap.next):
        # The next message was woken ahead of this one, yet has not been handled. It must have expired, or
        # been cancelled, dead-lettered or discarded, so its number is a gap again.
        work.set_state(f"#{gap.next}", None)
        gap.runs[0].first += 1
        gap.runs = [run for run in gap.runs if run.first <= run.last]


def _fingerprint(delivery: Delivery) -> bytes:
    """Another tenant's message with the same number and body is no duplicate."""
    kind = f"{delivery.type} {delivery.tenant}" if delivery.tenant else delivery.type
    return hashlib.sha256(kind.encode() + canonical_bytes(delivery.body or b"")).hexdigest()[:32].encode()


def _is_buffered(gap: GapState, number: int) -> bool:
    at = bisect_left(gap.runs, number, key=attrgetter("last"))
    return at < len(gap.runs) and gap.runs[at].first <= number


def insert_number(runs: list[NumberRange], number: int, since: float) -> None:
    """Add a number to the sorted ranges, merging those that it makes adjacent."""
    start = bisect_left(runs, number - 1, key=attrgetter("last"))
    touching = [run for run in runs[start : start + 2] if run.first <= number + 1]
    joined = [NumberRange(number, number, since), *touching]
    runs[start : start + len(touching)] = [
        NumberRange(
            min(run.first for run in joined),
            max(run.last for run in joined),
            min(run.since for run in joined),
        )
    ]
