"""Composed message processor: an aggregator that groups messages by a splitter's stamps."""

from collections.abc import Iterator, Sequence
from typing import Any

from postroad.core.durations import Duration
from postroad.core.errors import InvalidMessage
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages import topics
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Headers
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Route
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.aggregator import CLOSED, OPEN, Aggregator, Part
from postroad.patterns.open_state import GroupState
from postroad.patterns.splitter import (
    EmptySplit,
    SplitBegun,
    Splitter,
    Stamp,
    notice_channels,
    stamps_of,
    stamps_text,
)
from postroad.patterns.stateful import whole_number

_AWAITED = "awaited"  # in a key's state, while the splitter's notice is parked
_REPORTED = "reported"  # likewise, with the notice's number, once that is a dead letter
FIRST_PART = "first-part"


class SplitAggregator(Aggregator):
    rekeys = True
    is_one_conversation = True

    def __init__(
        self, function: Function, options: HandlerOptions, timeout: Duration, splitter: str | None
    ) -> None:
        super().__init__(function, options, timeout)
        self.require(isinstance(splitter, str | None), "splitter= takes a name, as 'name' or 'bus/name'")
        self._named = splitter
        self._splitters = [splitter] if splitter else []
        self.inputs.also_take(EmptySplit, SplitBegun)

    def link(self, subscriptions: Sequence[Subscription]) -> None:
        """Find the splitters whose parts this collects, in order to subscribe to their notices."""
        local = [each.name for each in subscriptions if isinstance(each, Splitter)]
        if self._named:
            self.require("/" in self._named or self._named in local, f"no splitter is named {self._named!r}")
            return
        self._splitters = sorted(set(_upstream(self, subscriptions, 0, set()))) or (
            local if len(local) == 1 else []
        )
        self.require(
            self._splitters,
            "the return annotations lead to no splitter: name it with splitter='name' or 'bus/name', "
            "or group by a field with by=",
        )

    def routes(self, bus: str) -> list[Route]:
        names = [name.rpartition("/") for name in self._splitters]
        channels = [channel for owner, _, name in names for channel in notice_channels(owner or bus, name)]
        return [*super().routes(bus), *(Route(channel, "subscriber") for channel in channels)]

    def admits(self, message: Any) -> bool:
        return type(message) in (EmptySplit, SplitBegun) or super().admits(message)

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return OPEN, CLOSED, _AWAITED, _REPORTED, CANCEL_NOTICE

    async def step(self, work: UnitOfWork) -> None:
        if not await self.may_proceed(work):
            return None
        if type(work.message) is SplitBegun:
            return await self._await_first_part(work)
        if await work.get_state(_AWAITED):
            work.set_state(_AWAITED, None)
            work.wake(FIRST_PART)
        if letter := await work.get_state(_REPORTED):  # The parts were only slow, in another service.
            work.set_state(_REPORTED, None)
            work.resolve(int(letter))
        return await super().step(work)

    async def _await_first_part(self, work: UnitOfWork) -> None:
        """The notice waits for the first part, and is a dead letter if none can come any more."""
        if await work.get_state(OPEN) or await work.get_state(CLOSED):
            return work.skip()
        notice = work.delivery
        time_left = (notice.waiting_since or 0) + self._timeout - notice.claimed_at
        if notice.wait and time_left > 0.001:  # An operator has made it look again early.
            return work.postpone(FIRST_PART, time_left)
        if notice.wait is None or await work.scope.has_unfinished_effects(notice.message):
            work.set_state(_AWAITED, b"1", keep=self._timeout + work.scope.retention)
            return work.postpone(FIRST_PART, self._timeout)
        stamp = self._stamp(notice)
        work.set_state(_REPORTED, str(notice.message).encode(), keep=work.scope.retention)
        return work.dead_letter(
            "unmet", f"none of the {stamp.size:,} parts of {stamp.key!r} came within {self._timeout:g} s"
        )

    def key_of(self, delivery: Delivery, message: Any) -> str:
        return self._stamp(delivery).group

    def _stamp(self, delivery: Delivery) -> Stamp:
        if not (stamps := stamps_of(delivery)):
            raise InvalidMessage("it is no part of a split: send it through the splitter, or group with by=")
        stamp = stamps[-1]
        whole_number("group's size", stamp.size, 0, self.max_parts)
        whole_number("position", stamp.position, min(1, stamp.size), stamp.size)
        return stamp

    def part_of(self, delivery: Delivery, message: Any) -> Part:
        stamp = self._stamp(delivery)
        return Part(stamp.key, stamp.position, stamp.size)

    def min_size(self, group: GroupState, part: Part) -> int:
        return int(part.identity or 0)

    def track_splits(self, group: GroupState, delivery: Delivery) -> None:
        if not group.count and (outer := stamps_of(delivery)[:-1]):
            group.outer = stamps_text(outer)

    def requester(self, delivery: Delivery) -> Headers:
        """Read the return address from the stamp. A timer has it too, inherited from the first part."""
        return self._stamp(delivery).return_address


def _upstream(
    receiver: Subscription, subscriptions: Sequence[Subscription], depth: int, seen: set[tuple[str, int]]
) -> Iterator[str]:
    """Walk upstream to the matching splitters, skipping one for each nested aggregator on the way."""
    if (receiver.name, depth) in seen or depth > len(subscriptions):
        return
    seen.add((receiver.name, depth))
    for sender in subscriptions:
        if any(
            topics.matches(route.topic, sent) for route in receiver.inputs.routes for sent in sender.emits()
        ):
            if isinstance(sender, Splitter) and depth == 0:
                yield sender.name
            else:
                nesting = isinstance(sender, SplitAggregator) - isinstance(sender, Splitter)
                yield from _upstream(sender, subscriptions, depth + nesting, seen)
