"""One run of a subscription's step, and all that it asks to have committed."""

import contextvars
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Literal, NamedTuple

from postroad.core import limits
from postroad.core.errors import InvalidMessage, PostroadError
from postroad.core.handlers.functions import Function
from postroad.core.messages.delivery import Delivery, Reason
from postroad.core.messages.envelope import Headers
from postroad.core.messages.headers import add_default_headers, propagated_headers
from postroad.core.messages.name_conflicts import check_sent
from postroad.core.messages.outgoing import REPLY_TO, Outgoing, SendOptions, prepare
from postroad.core.messages.replies import TOKEN, Done, addressed, fault_for
from postroad.core.messages.topics import REPLY_QUEUES
from postroad.core.runs.context import Context
from postroad.core.runs.scope import Scope
from postroad.core.runs.settlement import CANCEL_NOTICE, StateWrite, Withdrawal
from postroad.core.runs.signals import Reject
from postroad.core.waits import PatternWait

current_work: contextvars.ContextVar["UnitOfWork | None"] = contextvars.ContextVar(
    "postroad_work", default=None
)

# While this is true, a send in a handler commits by itself, and not with the run.
sends_at_once = contextvars.ContextVar("postroad_sends_at_once", default=False)

# Set while a workflow's function runs, which must send through its `Workflow`. It returns the error to raise.
sending_refusal = contextvars.ContextVar[Callable[[], Exception] | None]("postroad_refusal", default=None)


class Parked(NamedTuple):
    wait: PatternWait
    timeout: float | None


class Postponed(NamedTuple):
    wait: PatternWait
    seconds: float


class DeadLetter(NamedTuple):
    reason: Reason
    error: str


class Failed(NamedTuple):
    error: BaseException


class Skipped(NamedTuple):
    is_superseded: bool


class UnitOfWork:
    """Collects a run's outgoing messages and state changes. None takes effect if the step raises."""

    # Most runs set none of these. As defaults of the class they cost a run nothing.
    writes: tuple[StateWrite, ...] = ()
    wakes: tuple[PatternWait, ...] = ()
    cancelled: tuple[str, ...] = ()
    abandoned: tuple[tuple[str, str], ...] = ()
    resolved: tuple[int, ...] = ()
    is_guarded = cancels_conversation = False  # see `Settlement`
    withdrawals: tuple[Withdrawal, ...] = ()
    unsent: tuple[Outgoing, ...] = ()  # what earlier runs sent, and this one cancelled before it was stored
    fate: Parked | Postponed | DeadLetter | Failed | Skipped | None = None
    report_progress: Callable[[Delivery, object], None] | None = None
    marked: tuple[list[Outgoing], ...] = ()  # each send with `tx=db`, which a savepoint may undo
    result: Outgoing | None = None  # the first document that was returned, or else the first message
    answered: tuple[int, ...] = ()  # requests that have their reply
    earlier_messages: Sequence[Delivery] = ()  # also given to the function, so an error may quote them
    hooks_context: contextvars.Context | None = None  # as the handler left it, before middleware reset it
    has_failed = False
    is_forked = False  # this is the copy in a child process
    is_in_hooks = False  # it has committed, and its after-commit hooks are running

    def __init__(
        self, scope: Scope, delivery: Delivery, message: Any, members: dict[int, Delivery] | None = None
    ) -> None:
        self.scope = scope
        self.delivery = delivery
        self.message = message
        self.members = members  # for a list handler, whose `message` is a list: deliveries by `id()`
        self.deliveries: Sequence[Delivery] = list(members.values()) if members else (delivery,)
        self.outgoing: list[Outgoing] = []
        self.open = True
        # The executor forms a list only of messages that agree on these.
        self.propagated: Headers | None = (
            propagated_headers(delivery, scope.propagate) if scope.propagate else None
        )

    @property
    def touched(self) -> list[Delivery | Outgoing]:
        """The messages that an error of this run may quote."""
        return [*self.deliveries, *self.earlier_messages, *self.outgoing]

    @property
    def is_sensitive(self) -> bool:
        return self.scope.options.sensitivity.covers(self.touched)

    async def run(self, function: Function, *leading: Any, given: Mapping[str, object] | None = None) -> None:
        """Call a user's function, and send what it returns or yields."""
        self.send_result(await self.call(function, *leading, each=self.send_result, given=given))

    async def call(
        self,
        function: Function,
        *leading: Any,
        each: Callable[[Any], None] | None = None,
        given: Mapping[str, object] | None = None,
    ) -> Any:
        """Call a user's function with its other parameters filled.

        What it yields goes to `each` at once, in order with its own sends, or else comes back as a list.
        """
        scheduler = self.scope.scheduler
        arguments = (
            self.arguments(function, None if self.members else self.delivery) if function.injected else {}
        )
        if given:
            arguments = {**given, **arguments}
        if scheduler.is_async and not function.is_async:
            result = await scheduler.call_sync(partial(_call_and_gather, function, leading, arguments, each))
        else:
            result = function.call(*leading, **arguments)
        if result is None:
            return None
        if type(result) is AsyncGeneratorType:
            return await scheduler.call_async(_gathered_async(result, each))
        if function.is_async or type(result) is CoroutineType:
            result = await scheduler.call_async(result)
        return _gathered(result, each)

    def arguments(self, function: Function, delivery: Delivery | None) -> dict[str, object]:
        """The parameters that are filled by type. `delivery` is what its `Context` is about."""
        arguments: dict[str, object] = {}
        for name, wanted in function.injected.items():
            if wanted is Context:
                arguments[name] = Context(self, delivery)
            elif wanted in self.scope.provided:
                arguments[name] = self.scope.provided[wanted]
        return arguments

    def send(self, message: object, options: SendOptions, cause: Delivery | None = None) -> Outgoing:
        scope = self.scope
        outgoing = prepare(message, scope.bus, options, cause or (None if self.members else self.delivery))
        if taken := scope.taken_types.get(outgoing.type):
            check_sent(scope.bus, taken, message)
        return self.add(outgoing)

    def add(self, outgoing: Outgoing) -> Outgoing:
        if not self.open:
            raise PostroadError("this handler has ended, so nothing can join its commit: use bus.send")
        outgoing.sender = self.scope.subscription_id
        if self.propagated or self.delivery.tenant:
            self.pass_on(outgoing)
        if self.scope.send_hooks:
            self.scope.send_hooks.add_defaults(outgoing)
        self.outgoing.append(outgoing)
        return outgoing

    def pass_on(self, outgoing: Outgoing) -> None:
        """Give a message the run's tenant and propagated headers, also if it has no single cause."""
        if outgoing.tenant is None:
            outgoing.tenant = self.delivery.tenant
        if self.propagated:
            add_default_headers(outgoing, self.propagated)

    def send_result(self, result: Any) -> None:
        """Send what a function returned: nothing, a message, or several."""
        if result is not None:
            to = self.scope.options.to
            for message in as_messages(result):
                sent = self.send(message, {"to": to} if to else {})
                if self.result is None or (sent.kind == "document" and self.result.kind != "document"):
                    self.result = sent

    def answer(self) -> None:
        """Reply with the function's result, if the message has a return address and no reply yet.

        A document goes only there. An event or command goes its usual way too, as others rely on it.
        """
        for request in self.deliveries if self.members else (self.delivery,):
            if not request.encoded_headers or request.message in self.answered:
                continue
            headers, result = request.headers, None if self.members else self.result
            if REPLY_TO not in headers:
                continue
            if result is None:
                if TOKEN in headers or str(headers[REPLY_TO]).startswith(f"{REPLY_QUEUES}."):
                    self.reply(prepare(Done(), self.scope.bus, {}, request), request)
                continue
            is_only_reply = result.kind == "document" and not self.scope.options.to
            if is_only_reply or result.channel == headers[REPLY_TO]:
                self.outgoing = [sent for sent in self.outgoing if sent is not result]
            self.reply(result, request)

    def reply(self, message: Outgoing, request: Delivery) -> Outgoing:
        try:
            reply = addressed(message, request, f"{self.scope.bus}/{self.scope.options.name}")
        except InvalidMessage as error:
            raise Reject(f"cannot reply to its return address: {error}") from None
        self.answered += (request.message,)
        return self.add(reply)

    # The rest is for patterns that keep state.

    @property
    def key(self) -> str:
        assert self.delivery.key
        return self.delivery.key

    async def get_state(self, part: str) -> bytes | None:
        """One part of the key's state, as it was before this run."""
        return await self.scope.state.get(self.key, part)

    async def get_states(self, parts: Sequence[str]) -> list[bytes | None]:
        """Several parts, with one query."""
        await self.scope.state.load((self.key, part) for part in parts)
        return [await self.get_state(part) for part in parts]

    async def get_all_state(self) -> dict[str, bytes]:
        parts = await self.scope.state.all(self.key)
        parts.pop(CANCEL_NOTICE, None)
        return parts

    def set_state(
        self, part: str, value: bytes | None, *, label: str | None = None, keep: float | None = None
    ) -> None:
        self.writes += (StateWrite(self.key, part, value, label, keep),)

    def clear_state(self) -> None:
        self.writes += (StateWrite(self.key, None, None),)

    def set_cancel_notice(self, value: bytes | None, correlation_id: str | None = None) -> None:
        self.writes += (StateWrite(self.key, CANCEL_NOTICE, value, correlation_id=correlation_id),)

    def cancel(self, *ids: str) -> None:
        """Drop delayed messages to this subscription. One that is already due still arrives."""
        self.cancelled += ids

    def resolve(self, letter: int) -> None:
        """End a dead letter of this subscription that reported something missing, which has now come."""
        self.resolved += (letter,)

    def abandon(self, requests: Iterable[tuple[str, str]]) -> None:
        """Withdraw requests that have not begun, by id and token. Another message may have the same id."""
        self.abandoned += tuple((id, limits.encode_headers({TOKEN: token})[1:-1]) for id, token in requests)

    def park(self, name: str, timeout: float | None = None) -> None:
        """Set the message aside, holding no key, until `wake`. Past `timeout` it is dead as `unmet`."""
        self.fate = Parked(PatternWait(self.scope.subscription_id, name, self.key), timeout)

    def postpone(self, name: str, seconds: float) -> None:
        """Like `park`, but when the time is over the message just runs again."""
        self.fate = Postponed(PatternWait(self.scope.subscription_id, name, self.key), seconds)

    def wake(self, name: str) -> None:
        """Run the messages parked for this next, before any later message of the key."""
        self.wakes += (PatternWait(self.scope.subscription_id, name, self.key),)

    def dead_letter(self, reason: Reason, error: str) -> None:
        """Make the message a dead letter that holds no key, and keep the run's other effects."""
        self.fate = DeadLetter(reason, error)

    def fail(self, error: BaseException) -> None:
        """Like `dead_letter`, for an error of the application's code."""
        self.fate = Failed(error)

    def skip(self) -> None:
        """Finish the message without counting it as handled, and keep the run's other effects."""
        self.fate = Skipped(is_superseded=False)

    def drop(self, why: Literal["superseded", "ignored"]) -> None:
        """Like `skip`, for an application's message. If it is a request, its requester is told."""
        bus, name = self.scope.bus, self.scope.options.name
        for fault in fault_for(self.delivery, bus, f"{bus}/{name}", why, why):
            self.add(fault)
        self.fate = Skipped(is_superseded=why == "superseded")


def as_messages(result: Any) -> list[Any]:
    several = result if isinstance(result, (list, tuple)) else [result]
    return [message for message in several if message is not None]


def _call_and_gather(
    function: Function,
    leading: Sequence[Any],
    arguments: Mapping[str, object],
    each: Callable[[Any], None] | None,
) -> Any:
    return _gathered(function.call(*leading, **arguments), each)


def _gathered(result: Any, each: Callable[[Any], None] | None) -> Any:
    if not hasattr(result, "__next__"):
        return result
    yielded: list[Any] = []
    for message in result:
        (each or yielded.append)(message)
    return yielded


async def _gathered_async(result: Any, each: Callable[[Any], None] | None) -> Any:
    yielded: list[Any] = []
    async for message in result:
        (each or yielded.append)(message)
    return yielded
