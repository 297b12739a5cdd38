"""Scatter-gather: asks several repliers at once, and runs a function once, on their answers."""

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function, union_members
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import REPLIER, REPLY_TO, Outgoing, add_headers
from postroad.core.messages.replies import ANSWERS, TOKEN, Done, Fault, return_address
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.aggregator import CLOSED, OPEN, read_group, row_of
from postroad.patterns.kept import Kept
from postroad.patterns.openings import OpenGroup
from postroad.patterns.pattern import Pattern, forward
from postroad.patterns.recipient_list import recipients_in
from postroad.patterns.stateful import Stateful, Timer, is_own_channel, missed

Reply = TypeVar("Reply", covariant=True)

MAX_RECIPIENTS = 1000
_QUESTION = "question"  # the state part with the message that began it
_ANSWERED, _TIMED_OUT = b"answered", b"timed out"


@dataclass(frozen=True)
class Answers(Generic[Reply]):
    """Each replier is named by its channel in `recipients`, or else as "bus/subscription"."""

    replies: Mapping[str, Reply]  # in the order that they came
    failed: Mapping[str, Fault] = field(default_factory=dict)
    declined: Sequence[str] = ()  # they returned nothing
    silent: Sequence[str] = ()
    complete: bool = True  # False if the timeout ended the wait

    def lowest(self, by: str | Callable[[Reply], Any]) -> Reply | None:
        return min(self.replies.values(), key=attrgetter(by) if isinstance(by, str) else by, default=None)

    def highest(self, by: str | Callable[[Reply], Any]) -> Reply | None:
        return max(self.replies.values(), key=attrgetter(by) if isinstance(by, str) else by, default=None)


class Audience(NamedTuple):
    recipients: Sequence[str] | Callable[[Any], Iterable[str]] | None
    ask: Callable[[Any], object] | None
    expect: Sequence[str] | None
    first: int | None


class _Answer(NamedTuple):
    key: str
    replier: str
    asker: dict[str, str | int | bool]


class ScatterGather(Stateful, Pattern):
    asks = True
    pattern = "scatter-gather"
    sorts = True

    def __init__(
        self, function: Function, options: HandlerOptions, timeout: Duration, audience: Audience
    ) -> None:
        question, answers = function.leading_types()
        if typing.get_origin(answers) is not Answers:
            raise DeclarationError(f"{function.name}: annotate its second parameter as Answers[YourReply]")
        super().__init__(function, options, question)
        self._answer_types = (*union_members(typing.get_args(answers)[0]), Fault, Done)
        self.inputs.also_take(*self._answer_types)
        self._timeout = self.duration("timeout", timeout)
        self._recipients, self._ask, self._expect, self._first = audience
        self.require(
            self._recipients is not None or self._ask,
            "say whom it asks, with recipients=[channels], or ask=a function that makes an event",
        )
        self.require(
            self._expect is None or self._recipients is None, "recipients= already says whom to expect"
        )
        self.require(
            self._first is None or (type(self._first) is int and self._first > 0),
            "first= takes a whole number from 1",
        )
        self._named = (
            [] if callable(self._recipients) else list(map(self.channel, recipients_in(self._recipients)))
        )

    def emits(self) -> list[str]:
        return [*super().emits(), *filter(None, self._named)]

    def admits(self, message: Any) -> bool:
        return type(message) in self._answer_types or super().admits(message)

    def key_of(self, delivery: Delivery, message: Any) -> str:
        return _answer(delivery).key if is_own_channel(delivery) else f"{delivery.id[:60]}/{delivery.message}"

    def asker(self, delivery: Delivery) -> Headers:
        return _answer(delivery).asker if is_own_channel(delivery) else {}

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return OPEN, CLOSED

    async def step(self, work: UnitOfWork) -> None:
        if not is_own_channel(work.delivery):
            return await self._scatter(work)
        stored = await work.get_state(OPEN)
        group = read_group(stored) if stored else None
        if type(work.message) is Timer:
            if group:
                await self._gather(work, group, complete=False)
        elif group and not missed(group.deadline, work.delivery):
            await self._collect(work, group)
        elif type(work.message) not in (Fault, Done) and await work.get_state(CLOSED) != _ANSWERED:
            work.dead_letter("late", f"{_answer(work.delivery).replier} replied after the timeout")
        return None

    async def _scatter(self, work: UnitOfWork) -> None:
        question = work.delivery
        group = OpenGroup(
            question.message_key or question.id, question.claimed_at + self._timeout, "", numbers=None
        )
        asked = self._ask(work.message) if self._ask else None
        if self._recipients is None:
            self._address(work, work.send(asked, {}), "")
            group.expected = None if self._expect is None else recipients_in(self._expect)
        else:
            named = self._recipients(work.message) if callable(self._recipients) else self._named
            if len(channels := recipients_in(named)) > MAX_RECIPIENTS:
                raise Reject(f"it has {len(channels):,} recipients, and the limit is {MAX_RECIPIENTS:,}")
            copies = [work.send(asked, {"to": to}) if self._ask else forward(work, to) for to in channels]
            for copy in copies:
                self._address(work, copy, copy.channel)
            group.expected = [copy.channel for copy in copies]
        group.size = None if group.expected is None else len(group.expected)
        if group.size == 0:
            return await self._close(work, work.message, Answers({}))
        timer = self.start_timer(work, group.deadline)
        add_headers(timer, {ANSWERS: _token(work, "")})
        group.timer = timer.id
        work.set_state(_QUESTION, Kept.pack(0, question))
        return work.set_state(OPEN, msgspec.json.encode(group), label="group")

    def _address(self, work: UnitOfWork, request: Outgoing, recipient: str) -> None:
        add_headers(request, {REPLY_TO: self.own_channel(work), TOKEN: _token(work, recipient)})

    async def _collect(self, work: UnitOfWork, group: OpenGroup) -> None:
        replier = _answer(work.delivery).replier
        earlier = await work.get_state(row_of(replier))
        if earlier and type(self.decode(Kept.unpack(earlier).as_delivery(work.delivery))) not in (
            Fault,
            Done,
        ):
            return  # its first reply stands, whereas a fault gives way if an operator's retry succeeds
        if not earlier and group.count >= MAX_RECIPIENTS:
            work.dead_letter("invalid", f"{MAX_RECIPIENTS:,} have answered already, which is the limit")
            return
        group.count += not earlier
        group.replies += type(work.message) not in (Fault, Done)
        if group.expected is not None:
            group.expected = [name for name in group.expected if name != replier]
        kept = Kept.pack(work.delivery.message, work.delivery)
        if group.expected == [] or group.replies == self._first:
            await self._gather(work, group, complete=True, newest={row_of(replier): kept})
        else:
            work.set_state(row_of(replier), kept)
            work.set_state(OPEN, msgspec.json.encode(group), label="group")

    async def _gather(
        self, work: UnitOfWork, group: OpenGroup, complete: bool, newest: Mapping[str, bytes] | None = None
    ) -> None:
        rows = {**await work.get_all_state(), **(newest or {})}
        kept = sorted(
            (Kept.unpack(value) for name, value in rows.items() if name != OPEN), key=attrgetter("rank")
        )
        question, *others = (each.as_delivery(work.delivery) for each in kept)
        work.earlier_messages = others
        said = {_answer(each).replier: self.decode(each) for each in others}
        answers = Answers(
            {name: reply for name, reply in said.items() if type(reply) not in (Fault, Done)},
            {name: reply for name, reply in said.items() if type(reply) is Fault},
            [name for name, reply in said.items() if type(reply) is Done],
            group.expected or [],
            complete,
        )
        work.delivery = question  # the result follows from it, and answers it if it was a request
        await self._close(work, self.decode(question), answers)
        work.cancel(group.timer)
        work.clear_state()
        work.set_state(CLOSED, _ANSWERED if complete else _TIMED_OUT, keep=work.scope.retention)

    async def _close(self, work: UnitOfWork, question: Any, answers: Answers[Any]) -> None:
        await work.run(self.function, question, answers)
        work.answer()


def _token(work: UnitOfWork, recipient: str) -> str:
    return msgspec.json.encode(_Answer(work.key, recipient, dict(return_address(work.delivery)))).decode()


def _answer(reply: Delivery) -> _Answer:
    headers = reply.headers
    key, recipient, asker = msgspec.json.decode(str(headers.get(ANSWERS)), type=_Answer)
    return _Answer(key, recipient or str(headers.get(REPLIER)), asker)
