"""Scatter-gather: sends a request to several repliers, and runs a function once on their answers."""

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
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import REPLIER, REPLY_TO, Outgoing, add_headers
from postroad.core.messages.replies import ANSWERS, TOKEN, Done, Fault, return_address
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.aggregator import CLOSED, OPEN, drop_group, read_group, state_name
from postroad.patterns.open_state import GroupState, StoredMessage
from postroad.patterns.pattern import Pattern, forward
from postroad.patterns.provenance import record_group
from postroad.patterns.recipient_list import recipients_in
from postroad.patterns.stateful import Cancel, Stateful, Timer, is_late, is_private_channel

Reply = TypeVar("Reply", covariant=True)

MAX_RECIPIENTS = 1000
QUESTION = "question"  # the name in the state of the message that started the scatter
ANSWERED, _TIMED_OUT = b"answered", b"timed out"


@dataclass(frozen=True)
class Answers(Generic[Reply]):
    """The results of a scatter-gather.

    A replier is named by its channel in `recipients=`, or else as `"bus/subscription"`.

    Attributes:
        replies: The replies by replier, in the order that they arrived.
        failed: The `Fault` of each replier whose request became a dead letter.
        declined: The repliers whose handlers returned nothing.
        silent: The expected repliers that had not answered when the wait ended.
        complete: False if the timeout ended the wait.
    """

    replies: Mapping[str, Reply]
    failed: Mapping[str, Fault] = field(default_factory=dict)
    declined: Sequence[str] = ()
    silent: Sequence[str] = ()
    complete: bool = True

    def lowest(self, by: str | Callable[[Reply], Any]) -> Reply | None:
        """Find the reply with the lowest value.

        Args:
            by: The name of the field to compare, or a function of a reply.

        Returns:
            That reply, or None if there are no replies.
        """
        return min(self.replies.values(), key=attrgetter(by) if isinstance(by, str) else by, default=None)

    def highest(self, by: str | Callable[[Reply], Any]) -> Reply | None:
        """Find the reply with the highest value.

        Args:
            by: The name of the field to compare, or a function of a reply.

        Returns:
            That reply, or None if there are no replies.
        """
        return max(self.replies.values(), key=attrgetter(by) if isinstance(by, str) else by, default=None)


class Recipients(NamedTuple):
    recipients: Sequence[str] | Callable[[Any], Iterable[str]] | None
    ask: Callable[[Any], object] | None
    expect: Sequence[str] | None
    first: int | None


class _Token(NamedTuple):
    """Sent with each request and echoed by its reply. `requester` is the original return address."""

    key: str
    replier: str
    requester: dict[str, str | int | bool]


class ScatterGather(Stateful, Pattern):
    sends_requests = True
    pattern = "scatter-gather"
    rekeys = True

    def __init__(
        self, function: Function, options: HandlerOptions, timeout: Duration, addressing: Recipients
    ) -> None:
        question, answers = function.leading_types()
        if typing.get_origin(answers) is not Answers:
            raise DeclarationError(f"{function.name}: annotate its second parameter as Answers[YourReply]")
        super().__init__(function, options, question)
        self._answer_types = (*union_members(typing.get_args(answers)[0]), Fault, Done)
        self.inputs.also_take(*self._answer_types)
        self._timeout = self.duration("timeout", timeout)
        self._recipients, self._ask, self._expect, self._first = addressing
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
        return (
            _read_token(delivery).key
            if is_private_channel(delivery)
            else f"{delivery.id[:60]}/{delivery.message}"
        )

    def requester(self, delivery: Delivery) -> Headers:
        return _read_token(delivery).requester if is_private_channel(delivery) else {}

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return OPEN, CLOSED, CANCEL_NOTICE

    async def step(self, work: UnitOfWork) -> None:
        if not is_private_channel(work.delivery):
            return await self._scatter(work)
        if not await self.may_proceed(work):
            return None
        stored = await work.get_state(OPEN)
        group = read_group(stored) if stored else None
        if type(work.message) is Cancel:
            if group:
                drop_group(work, group, ANSWERED)
        elif type(work.message) is Timer:
            if group:
                await self._gather(work, group, complete=False)
        elif group and not is_late(group.deadline, work.delivery):
            await self._collect(work, group)
        elif _is_reply(work.message) and await work.get_state(CLOSED) != ANSWERED:
            work.dead_letter("late", f"{_read_token(work.delivery).replier} replied after the timeout")
        return None

    async def _scatter(self, work: UnitOfWork) -> None:
        question = work.delivery
        group = GroupState(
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
        add_headers(timer, {ANSWERS: _new_token(work, "")})
        group.timer = timer.id
        self.follow_cancellation(work)
        work.set_state(QUESTION, StoredMessage.pack(0, question))
        return work.set_state(OPEN, msgspec.json.encode(group), label="group")

    def _address(self, work: UnitOfWork, request: Outgoing, recipient: str) -> None:
        add_headers(request, {REPLY_TO: self.private_channel(work), TOKEN: _new_token(work, recipient)})

    async def _collect(self, work: UnitOfWork, group: GroupState) -> None:
        replier = _read_token(work.delivery).replier
        earlier = await work.get_state(state_name(replier))
        # A replier's first reply is final. A fault can be replaced, since an operator's retry may succeed.
        if earlier and _is_reply(self.decode(StoredMessage.unpack(earlier).as_delivery(work.delivery))):
            return
        if not earlier and group.count >= MAX_RECIPIENTS:
            work.dead_letter("invalid", f"{MAX_RECIPIENTS:,} have answered already, which is the limit")
            return
        group.count += not earlier
        group.replies += _is_reply(work.message)
        if group.expected is not None:
            group.expected = [name for name in group.expected if name != replier]
        packed = StoredMessage.pack(work.delivery.message, work.delivery)
        if group.expected == [] or group.replies == self._first:
            await self._gather(work, group, complete=True, newest={state_name(replier): packed})
        else:
            work.set_state(state_name(replier), packed)
            work.set_state(OPEN, msgspec.json.encode(group), label="group")

    async def _gather(
        self, work: UnitOfWork, group: GroupState, complete: bool, newest: Mapping[str, bytes] | None = None
    ) -> None:
        rows = {**await work.get_all_state(), **(newest or {})}
        stored = sorted(
            (StoredMessage.unpack(value) for name, value in rows.items() if name != OPEN),
            key=attrgetter("rank"),
        )
        question, *others = (each.as_delivery(work.delivery) for each in stored)
        work.earlier_messages = others
        by_replier = {_read_token(each).replier: self.decode(each) for each in others}
        answers = Answers(
            {name: reply for name, reply in by_replier.items() if _is_reply(reply)},
            {name: reply for name, reply in by_replier.items() if type(reply) is Fault},
            [name for name, reply in by_replier.items() if type(reply) is Done],
            group.expected or [],
            complete,
        )
        # The original message becomes the result's cause, and gets the reply if it was a request.
        closing, work.delivery = work.delivery, question
        await self._close(work, self.decode(question), answers)
        record_group(work, [each.as_input() for each in stored], closing)
        drop_group(work, group, ANSWERED if complete else _TIMED_OUT)

    async def _close(self, work: UnitOfWork, question: Any, answers: Answers[Any]) -> None:
        await work.run(self.function, question, answers)
        work.answer()


def _is_reply(answer: object) -> bool:
    return type(answer) not in (Fault, Done)


def _new_token(work: UnitOfWork, recipient: str) -> str:
    return msgspec.json.encode(_Token(work.key, recipient, dict(return_address(work.delivery)))).decode()


def _read_token(reply: Delivery) -> _Token:
    headers = reply.headers
    key, recipient, requester = msgspec.json.decode(str(headers.get(ANSWERS)), type=_Token)
    return _Token(key, recipient or str(headers.get(REPLIER)), requester)
