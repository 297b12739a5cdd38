"""Aggregator: collects the parts of a group, and runs a function once, when it is complete or overdue."""

import hashlib
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.keys import key_text
from postroad.core.messages.outgoing import SPLIT
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.canonical import same_content
from postroad.patterns.open_state import GroupState, StoredMessage
from postroad.patterns.pattern import Pattern
from postroad.patterns.provenance import index_parts, record_group
from postroad.patterns.splitter import MAX_PARTS, read_stamps, stamps_of, stamps_text
from postroad.patterns.stateful import (
    Cancel,
    Selector,
    Stateful,
    Timer,
    correlation_key,
    is_late,
    queued_at,
    whole_number,
    with_headers,
)
from postroad.patterns.tenants import admit_tenant

Message = TypeVar("Message", covariant=True)

MAX_GROUP_BYTES = 256 * 1024 * 1024
MAX_PARTS_UNTIL = 1000  # lower, because `until=` reads the whole group each time a part arrives

OPEN, CLOSED = "open", "closed"  # names in a key's state, which also has an entry for each part
read_group = msgspec.json.Decoder(GroupState).decode


@dataclass(frozen=True)
class Group(Generic[Message]):
    """The messages that an aggregator has collected. Iteration and `len` apply to `messages`.

    Attributes:
        key: The correlation key. For the parts of a split, it is the key, or else the id, of the message that
            was split.
        messages: The parts, sorted by position, `number` or `unique` value, or else in order of arrival.
        complete: False if the timeout closed the group.
        size: The expected number of parts, if it is known.
        missing: The numbers of the parts that did not arrive, if parts are numbered from 1.
    """

    key: str
    messages: Sequence[Message]
    complete: bool = True
    size: int | None = None
    missing: Sequence[int] = field(default_factory=list)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.messages)

    def __len__(self) -> int:
        return len(self.messages)


class Part(NamedTuple):
    """A message's group, and its position in that group."""

    key: str
    identity: int | str | None  # its number or `unique` value, which duplicates share
    size: int | None
    is_last: bool = False


class Aggregator(Stateful, Pattern):
    """Stores parts and closes groups. Subclasses determine a message's group and position."""

    pattern = "aggregator"
    is_one_conversation = False  # whether all the parts of a group have one correlation id
    across_tenants = True  # whether a group may have parts of several tenants
    max_parts = MAX_PARTS
    until: Callable[[Group[Any]], bool] | None = None

    def __init__(self, function: Function, options: HandlerOptions, timeout: Duration) -> None:
        if typing.get_origin(function.takes) is not Group:
            raise DeclarationError(f"{function.name}: annotate its first parameter as Group[YourMessage]")
        super().__init__(function, options, typing.get_args(function.takes)[0])
        self._timeout = self.duration("timeout", timeout)

    def part_of(self, delivery: Delivery, message: Any) -> Part:
        raise NotImplementedError

    def track_splits(self, group: GroupState, delivery: Delivery) -> None:
        """Update `group.outer`, the enclosing splits that the group's result will belong to."""
        raise NotImplementedError

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return OPEN, CLOSED

    async def step(self, work: UnitOfWork) -> None:
        stored = await work.get_state(OPEN)
        group = read_group(stored) if stored else None
        if type(work.message) is Cancel:
            if group:
                drop_group(work, group)
            return
        if type(work.message) is Timer:
            if group and group.timer == work.delivery.id:
                await self._close(work, group, await self._group(work, group, complete=False))
            return
        part = self.part_of(work.delivery, work.message)
        if is_late(group.deadline, work.delivery) if group else await work.get_state(CLOSED):
            work.dead_letter("late", f"the group {part.key!r} had closed")
            return
        group = group or GroupState(part.key, queued_at(work.delivery) + self._timeout, "")
        if not (self.across_tenants or admit_tenant(work, group)):
            return
        if await self._is_new(work, group, part) and self._check_capacity(work, group, part):
            await self._add(work, group, part)

    async def _is_new(self, work: UnitOfWork, group: GroupState, part: Part) -> bool:
        """Return False for a duplicate part, and dead-letter it if its body differs from the first."""
        if part.identity is None or not group.count:
            return True
        if group.numbers is not None and self.is_number(part.identity) and not group.has(int(part.identity)):
            return True
        if (stored := await work.get_state(state_name(part.identity))) is None:
            return True
        earlier = StoredMessage.unpack(stored)
        if earlier.type != work.delivery.type or not same_content(earlier.body, work.delivery.body):
            work.dead_letter(
                "conflict", f"part {part.identity!r} of {part.key!r} came before, with another body"
            )
        return False

    def is_number(self, identity: object) -> bool:
        return type(identity) is int and 1 <= identity <= self.max_parts

    def _check_capacity(self, work: UnitOfWork, group: GroupState, part: Part) -> bool:
        """Dead-letter the part and return False if it contradicts the group's size or exceeds a limit."""
        size, name = part.size or group.size, f"the group {part.key!r}"
        if part.size is not None and group.size not in (None, part.size):
            work.dead_letter(
                "conflict", f"it says that {name} has {part.size} parts, and others said {group.size}"
            )
        elif size is not None and self.min_size(group, part) > size:
            work.dead_letter("conflict", f"with it, {name} would go past its size of {size}")
        elif group.count >= self.max_parts:
            work.dead_letter(
                "invalid", f"{name} is at the limit of {self.max_parts:,} parts: use smaller groups"
            )
        elif group.bytes_held + len(work.delivery.body or b"") > MAX_GROUP_BYTES:
            work.dead_letter("invalid", f"{name} would go past the limit of 256 MiB: use smaller groups")
        return work.fate is None

    def min_size(self, group: GroupState, part: Part) -> int:
        """Return the smallest size that the group can have with this part in it."""
        return group.count + 1

    async def _add(self, work: UnitOfWork, group: GroupState, part: Part) -> None:
        self.track_splits(group, work.delivery)
        group.size = group.size if part.size is None else part.size
        packed, arrival = None, group.count + group.erased + 1
        if group.size != 0:
            group.count += 1
            group.bytes_held += len(work.delivery.body or b"")
            if part.identity is not None and self.is_number(part.identity):
                group.mark(int(part.identity))
            else:
                group.numbers = None
            packed = StoredMessage.pack(arrival if part.identity is None else part.identity, work.delivery)
        is_complete = part.is_last or group.count == group.size
        if is_complete or self.until:
            whole = await self._group(work, group, complete=True, newest=packed)
            if is_complete or (self.until and self.until(whole)):
                return await self._close(work, group, whole)
        if self.is_one_conversation and not group.timer:
            self.follow_cancellation(work)
        group.timer = group.timer or self.start_timer(work, group.deadline).id
        work.set_state(f"@{arrival}" if part.identity is None else state_name(part.identity), packed)
        return work.set_state(OPEN, msgspec.json.encode(group), label="group")

    async def _group(
        self, work: UnitOfWork, group: GroupState, complete: bool, newest: bytes | None = None
    ) -> Group[Any]:
        parts = await self._parts(work, group) + ([StoredMessage.unpack(newest)] if newest else [])
        parts.sort(key=lambda each: (type(each.rank) is str, each.rank))
        work.earlier_messages = [each.as_delivery(work.delivery) for each in parts]
        messages = [self.decode(each) for each in work.earlier_messages]
        return Group(group.key, messages, complete, group.size, group.missing())

    async def _parts(self, work: UnitOfWork, group: GroupState) -> list[StoredMessage]:
        rows = await work.get_all_state() if group.timer else {}
        return [StoredMessage.unpack(value) for name, value in rows.items() if name != OPEN]

    async def _close(self, work: UnitOfWork, group: GroupState, whole: Group[Any]) -> None:
        splits = {SPLIT: group.outer} if group.outer else {}
        headers = {**(work.propagated or {}), **splits, **self.requester(work.delivery)}
        work.delivery = with_headers(work.delivery, headers)
        await work.run(self.function, whole)
        work.answer()
        parts = [each.as_input() for each in await self._parts(work, group)]
        record_group(work, parts, work.delivery)
        index_parts(work, parts)
        drop_group(work, group)


def drop_group(work: UnitOfWork, group: GroupState, how: bytes = b"1") -> None:
    if group.timer:
        work.cancel(group.timer)
        work.clear_state()
    work.set_state(CLOSED, how, keep=work.scope.retention)


def state_name(identity: int | str) -> str:
    return (
        f"#{identity}" if type(identity) is int else hashlib.sha256(str(identity).encode()).hexdigest()[:32]
    )


class GroupRules(NamedTuple):
    """The options that say when a group is complete, and which parts are duplicates."""

    size: int | Selector | None = None
    last: Selector | None = None
    until: Callable[[Group[Any]], bool] | None = None
    number: Selector | None = None
    unique: Selector | None = None


class KeyedAggregator(Aggregator):
    """Groups messages by the correlation key that `by=` selects."""

    def __init__(
        self,
        function: Function,
        options: HandlerOptions,
        timeout: Duration,
        by: Selector,
        rules: GroupRules,
        across_tenants: bool,
    ) -> None:
        super().__init__(function, options, timeout)
        self.across_tenants = across_tenants
        size, last, self.until, number, unique = rules
        self.require(
            size is not None or last or self.until,
            "say when a group is complete, with size=, last= or until=, "
            "or leave by= out to gather the parts of a splitter",
        )
        self.require(not (number and unique), "number= makes parts unique already: leave unique= out")
        self.require(self.until is None or callable(self.until), "until= takes a function of the group")
        self.max_parts = MAX_PARTS_UNTIL if self.until else MAX_PARTS
        self.require(
            not isinstance(size, int) or self.is_number(size), f"size= must be from 1 to {self.max_parts:,}"
        )
        self.rekeys = not self.is_declared_key(by)
        self._by = self.getter("by", by)
        self._size = (lambda _: size) if size is None or isinstance(size, int) else self.getter("size", size)
        self._last = self.getter("last", last) if last else None
        self._number = self.getter("number", number) if number else None
        self._unique = self.getter("unique", unique) if unique else None

    def key_getters(self) -> dict[str, object]:
        return {"": self._by}

    def key_of(self, delivery: Delivery, message: Any) -> str:
        return self.part_of(delivery, message).key

    def part_of(self, delivery: Delivery, message: Any) -> Part:
        key, identity, size = correlation_key(self._by(message)), self._identity(message), self._size(message)
        if size is not None:
            whole_number("group's size", size, 1, self.max_parts)
        is_last = bool(self._last and self._last(message))
        if is_last and self._number:
            # The last part may have overtaken others, so it sets the size instead of closing the group.
            return Part(key, identity, int(identity or 0))
        return Part(key, identity, size, is_last)

    def _identity(self, message: Any) -> int | str | None:
        if self._number:
            return whole_number("number", self._number(message), 1, self.max_parts)
        if self._unique is None:
            return None
        if (value := self._unique(message)) is None:
            raise InvalidMessage("the field that unique= names is empty: give it a value")
        return value if type(value) is int and abs(value) < 2**63 else key_text(value)

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        identity = self.peek(delivery, self._identity) if self._unique else None
        return (OPEN, CLOSED) if identity is None else (OPEN, CLOSED, state_name(identity))

    def min_size(self, group: GroupState, part: Part) -> int:
        if not self._number:
            return group.count + 1
        return max(int(part.identity or 0), group.highest if group.size is None else 0)

    def track_splits(self, group: GroupState, delivery: Delivery) -> None:
        """The result belongs to an enclosing split only if all parts have the same position in it."""
        if group.outer or not group.count:
            stamps = stamps_of(delivery)
            earlier = read_stamps(group.outer) if group.count else stamps
            shared = [new for new, old in zip(stamps, earlier, strict=False) if new == old]
            group.outer = stamps_text(shared) if shared else None
