"""The `ctx` that a handler may ask for."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Protocol, Unpack

from postroad.core.durations import Duration
from postroad.core.errors import PostroadError
from postroad.core.messages.envelope import Envelope, Headers
from postroad.core.messages.headers import CommonHeaders
from postroad.core.messages.outgoing import REPLY_TO, Outgoing, SendOptions, prepare
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.scope import Scope


class Run(Protocol):
    """The part of a `UnitOfWork` that a context uses."""

    scope: Scope
    delivery: Delivery
    deliveries: Sequence[Delivery]
    members: dict[int, Delivery] | None

    def send(self, message: object, options: SendOptions, cause: Delivery | None = None) -> Outgoing: ...

    def reply(self, message: Outgoing, request: Delivery) -> Outgoing: ...


class Context:
    """What a handler may know about its message, and its way to send more."""

    __slots__ = ("_delivery", "_work")

    def __init__(self, work: Run, delivery: Delivery | None) -> None:
        self._work = work
        self._delivery = delivery

    @property
    def _own(self) -> Delivery:
        if self._delivery is None:
            raise PostroadError(
                "a list has many messages: ask for one's context with ctx.of(message), or go through ctx.each"
            )
        return self._delivery

    @property
    def id(self) -> str:
        """The message's id. Messages of other channels or sources may have the same one."""
        return self._own.id

    @property
    def idempotency_key(self) -> str:
        """A UUID for outside calls: the same on every run, and another for any other message or handler."""
        return idempotency_key(self._work.scope.first_name, self._own)

    @property
    def now(self) -> datetime:
        """The store's time, in UTC. In a test it is the harness's."""
        return datetime.fromtimestamp(self._work.scope.now(), UTC)

    @property
    def subscription(self) -> str:
        """The name of the handler or pattern that is running."""
        return self._work.scope.options.name

    @property
    def channel(self) -> str:
        return (self._delivery or self._work.delivery).channel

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
        return (self._delivery or self._work.delivery).attempts + 1

    @property
    def headers(self) -> Headers:
        """For a list, a header can be read if all of its messages agree on it."""
        return self._delivery.headers if self._delivery else CommonHeaders(self._work.deliveries)

    @property
    def each(self) -> list["Context"]:
        """The context of each message in this run, for middleware that also serves list handlers."""
        return [Context(self._work, delivery) for delivery in self._work.deliveries]

    @property
    def envelope(self) -> Envelope:
        return self._own.envelope()

    def send(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Send a message with this handler's commit, and return its id."""
        return self._work.send(message, options, self._delivery).id

    def reply(self, message: object, *, delay: Duration | None = None) -> None:
        """Answer with this instead of the return value. Without a return address, it is simply sent."""
        request, work = self._own, self._work
        if REPLY_TO in request.headers:
            work.reply(prepare(message, work.scope.bus, {"delay": delay}, request), request)
        else:
            self.send(message, delay=delay)

    def of(self, message: object) -> "Context":
        """In a batch handler, the context of one of its messages."""
        delivery = self._work.members.get(id(message)) if self._work.members else None
        if delivery is None:
            raise PostroadError("ctx.of takes one of the messages that a batch handler was given")
        return Context(self._work, delivery)


def idempotency_key(subscription: tuple[str, str], message: Delivery, *call: str) -> str:
    """`call` tells apart the outside calls that one run makes."""
    parts = [*subscription, message.channel, message.source, message.id, *call]
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "\0".join(parts)))
