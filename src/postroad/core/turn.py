"""One run of a subscription's step, and all that it asks to have committed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType
from typing import Any, NamedTuple

from postroad.core.address import Address
from postroad.core.context import Context
from postroad.core.delivery import Delivery, Reason
from postroad.core.errors import InvalidMessage, PostroadError
from postroad.core.functions import Function
from postroad.core.outgoing import REPLY_TO, Outgoing, SendOptions, prepare
from postroad.core.replies import TOKEN, Done, addressed
from postroad.core.settlement import StateWrite
from postroad.core.signals import Reject, awaited_name
from postroad.core.state import BatchState
from postroad.core.subscription import Subscription

current_turn: ContextVar["Turn | None"] = ContextVar("postroad_turn", default=None)


@dataclass(slots=True)
class Scope:
    """What the turns of one batch share."""

    bus: str
    store: Address
    retention: float
    subscription: Subscription
    subscription_id: int
    provided: Mapping[Any, object]  # resources and `db`, by type
    state: BatchState
    # Runs an async function's work on the event loop, within the handler's timeout.
    on_loop: Callable[[Awaitable[Any]], Awaitable[Any]]
    db: object = None


class Parked(NamedTuple):
    awaits: str
    timeout: float | None


class Buried(NamedTuple):
    reason: Reason
    error: str


class Turn:
    """Nothing that a step does through its turn takes effect if the step raises."""

    __slots__ = (
        "__weakref__",
        "answered",
        "cancelled",
        "deliveries",
        "delivery",
        "fate",
        "marked",
        "members",
        "message",
        "open",
        "outgoing",
        "recalled",
        "result",
        "scope",
        "wakes",
        "writes",
    )

    def __init__(
        self, scope: Scope, delivery: Delivery, message: Any, members: dict[int, Delivery] | None = None
    ) -> None:
        self.scope = scope
        self.delivery = delivery
        self.message = message
        self.members = members  # for a batch handler, whose `message` is a list: deliveries by `id()`
        self.deliveries: Sequence[Delivery] = list(members.values()) if members else (delivery,)
        self.outgoing: list[Outgoing] = []
        self.writes: tuple[StateWrite, ...] = ()
        self.wakes: tuple[str, ...] = ()
        self.cancelled: tuple[str, ...] = ()
        self.fate: Parked | Buried | None = None
        self.open = True
        self.marked: tuple[list[Outgoing], ...] = ()  # each send with `tx=db`, which a savepoint may undo
        self.result: Outgoing | None = None  # the first document that was returned, or else the first message
        self.answered: tuple[int, ...] = ()
        self.recalled: Sequence[
            Delivery
        ] = ()  # earlier messages that the function gets, and an error may quote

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
        arguments: dict[str, object] = dict(given) if given else {}
        for name, wanted in function.injected.items():
            if wanted is Context:
                arguments[name] = Context(self, None if self.members else self.delivery)
            elif wanted in self.scope.provided:
                arguments[name] = self.scope.provided[wanted]
        result = function.call(*leading, **arguments)
        if result is None:
            return None
        if type(result) is AsyncGeneratorType:
            return await self.scope.on_loop(_gathered_async(result, each))
        if function.is_async or type(result) is CoroutineType:
            result = await self.scope.on_loop(result)
        return _gathered(result, each) if hasattr(result, "__next__") else result

    def send(self, message: object, options: SendOptions, cause: Delivery | None = None) -> Outgoing:
        return self.add(
            prepare(message, self.scope.bus, options, cause or (None if self.members else self.delivery))
        )

    def add(self, outgoing: Outgoing) -> Outgoing:
        if not self.open:
            raise PostroadError("this handler has ended, so nothing can join its commit: use bus.send")
        outgoing.sender = self.scope.subscription_id
        self.outgoing.append(outgoing)
        return outgoing

    def send_result(self, result: Any) -> None:
        """Send what a function returned: nothing, a message, or several."""
        if result is not None:
            to = self.scope.subscription.options.to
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
                if TOKEN in headers:
                    self.reply(prepare(Done(), self.scope.bus, {}, request), request)
                continue
            is_only_reply = result.kind == "document" and not self.scope.subscription.options.to
            if is_only_reply or result.channel == headers[REPLY_TO]:
                self.outgoing = [sent for sent in self.outgoing if sent is not result]
            self.reply(result, request)

    def reply(self, message: Outgoing, request: Delivery) -> Outgoing:
        try:
            reply = addressed(message, request, f"{self.scope.bus}/{self.scope.subscription.name}")
        except InvalidMessage as error:
            raise Reject(f"cannot reply to its return address: {error}") from None
        self.answered += (request.message,)
        return self.add(reply)

    # The rest is for patterns that keep state.

    @property
    def key(self) -> str:
        assert self.delivery.key
        return self.delivery.key

    async def recall(self, part: str) -> bytes | None:
        """One part of the key's state, as it was before this turn."""
        return await self.scope.state.get(self.key, part)

    async def recall_all(self) -> dict[str, bytes]:
        return await self.scope.state.all(self.key)

    def remember(
        self, part: str, value: bytes | None, *, label: str | None = None, keep: float | None = None
    ) -> None:
        self.writes += (StateWrite(self.key, part, value, label, keep),)

    def forget_all(self) -> None:
        self.writes += (StateWrite(self.key, None, None),)

    def cancel(self, message_id: str) -> None:
        """Drop a delayed message to this subscription. One that is already due still arrives."""
        self.cancelled += (message_id,)

    def park(self, awaits: str, timeout: float | None = None) -> None:
        """Set the message aside, holding no key, until `wake`. Past `timeout` it is dead as `unmet`."""
        self.fate = Parked(self._parking_name(awaits), timeout)

    def wake(self, awaits: str) -> None:
        """Run the messages parked for this next, before any later message of the key."""
        self.wakes += (self._parking_name(awaits),)

    def _parking_name(self, awaits: str) -> str:
        # No message type has a `#` in its name, and `awaits` must have no space.
        return awaited_name(f"#{self.scope.subscription_id}:{awaits}", self.key)

    def bury(self, reason: Reason, error: str) -> None:
        """Make the message a dead letter that holds no key, and keep the turn's other effects."""
        self.fate = Buried(reason, error)


def as_messages(result: Any) -> list[Any]:
    several = result if isinstance(result, (list, tuple)) else [result]
    return [message for message in several if message is not None]


def _gathered(result: Any, each: Callable[[Any], None] | None) -> Any:
    yielded: list[Any] = []
    for message in result:
        (each or yielded.append)(message)
    return yielded


async def _gathered_async(result: Any, each: Callable[[Any], None] | None) -> Any:
    yielded: list[Any] = []
    async for message in result:
        (each or yielded.append)(message)
    return yielded
