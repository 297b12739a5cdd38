"""The `ctx` that a handler may ask for."""

from typing import TYPE_CHECKING, Unpack

from postroad.core.delivery import Delivery
from postroad.core.durations import Duration
from postroad.core.envelope import Envelope, Headers
from postroad.core.errors import PostroadError
from postroad.core.outgoing import REPLY_TO, SendOptions, prepare

if TYPE_CHECKING:
    from postroad.core.turn import Turn


class Context:
    """What a handler may know about its message, and its way to send more."""

    __slots__ = ("_delivery", "_turn")

    def __init__(self, turn: "Turn", delivery: Delivery | None) -> None:
        self._turn = turn
        self._delivery = delivery

    @property
    def _own(self) -> Delivery:
        if self._delivery is None:
            raise PostroadError("a batch has many messages: ask for one's context with ctx.of(message)")
        return self._delivery

    @property
    def id(self) -> str:
        """The same on every run, so it serves as the idempotency key of an outside call."""
        return self._own.id

    @property
    def channel(self) -> str:
        return (self._delivery or self._turn.delivery).channel

    @property
    def correlation_id(self) -> str:
        """Shared by a whole conversation: by default, the id of the message that began it."""
        return self._own.correlation_id or self._own.id

    @property
    def causation_id(self) -> str | None:
        return self._own.causation_id

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return (self._delivery or self._turn.delivery).attempts + 1

    @property
    def headers(self) -> Headers:
        return self._own.headers

    @property
    def envelope(self) -> Envelope:
        return self._own.envelope()

    def send(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Send a message with this handler's commit, and return its id."""
        return self._turn.send(message, options, self._delivery).id

    def reply(self, message: object, *, delay: Duration | None = None) -> None:
        """Answer with this instead of the return value. Without a return address, it is simply sent."""
        request, turn = self._own, self._turn
        if REPLY_TO in request.headers:
            turn.reply(prepare(message, turn.scope.bus, {"delay": delay}, request), request)
        else:
            self.send(message, delay=delay)

    def of(self, message: object) -> "Context":
        """In a batch handler, the context of one of its messages."""
        delivery = self._turn.members.get(id(message)) if self._turn.members else None
        if delivery is None:
            raise PostroadError("ctx.of takes one of the messages that a batch handler was given")
        return Context(self._turn, delivery)
