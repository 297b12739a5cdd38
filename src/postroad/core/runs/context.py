"""The `Context` that a handler can ask for."""

import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Protocol, Unpack

from postroad.core.durations import Duration
from postroad.core.errors import PostroadError
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Envelope, Headers
from postroad.core.messages.headers import CommonHeaders
from postroad.core.messages.outgoing import REPLY_TO, REVISION, Outgoing, SendOptions, prepare
from postroad.core.messages.raw import RAW, Raw, unpack
from postroad.core.runs.scope import Scope


class Run(Protocol):
    """The part of a `UnitOfWork` that a context uses."""

    scope: Scope
    delivery: Delivery
    deliveries: Sequence[Delivery]
    members: dict[int, Delivery] | None
    report_progress: Callable[[Delivery, object], None] | None

    def send(self, message: object, options: SendOptions, cause: Delivery | None = None) -> Outgoing: ...

    def reply(self, message: Outgoing, request: Delivery) -> Outgoing: ...


class Context:
    """The metadata of the message being handled, and the way to send more messages in the same commit.

    A handler, pattern, middleware or resource gets it by annotating a parameter as `Context`.

    In a list handler the context covers the whole list. Attributes that belong to one message, such as `id`,
    then raise `PostroadError`: read them from `of(message)` or `each`.
    """

    __slots__ = ("_delivery", "_work")

    def __init__(self, work: Run, delivery: Delivery | None) -> None:
        self._work = work
        self._delivery = delivery

    @property
    def _single(self) -> Delivery:
        if self._delivery is None:
            raise PostroadError(
                "a list has many messages: ask for one's context with ctx.of(message), or go through ctx.each"
            )
        return self._delivery

    @property
    def id(self) -> str:
        """The message's id. A message from another channel or source may have the same id."""
        return self._single.id

    @property
    def idempotency_key(self) -> str:
        """A UUID to pass to external services, so that they can recognise a retried call.

        It is the same on every run of this message, even after the handler is renamed. It differs by the
        message's id, channel and source, and by subscription.
        """
        return idempotency_key(self._work.scope.first_name, self._single)

    @property
    def now(self) -> datetime:
        """The current time by the store's clock, in UTC. In a test it follows the harness's clock."""
        return datetime.fromtimestamp(self._work.scope.now(), UTC)

    @property
    def subscription(self) -> str:
        """The name of the handler or pattern that is running."""
        return self._work.scope.options.name

    @property
    def channel(self) -> str:
        """The channel that the message arrived on. For a list, that of its first message."""
        return (self._delivery or self._work.delivery).channel

    @property
    def correlation_id(self) -> str:
        """The id shared by a whole conversation. By default it is the id of the message that began it."""
        return self._single.correlation_id or self._single.id

    @property
    def causation_id(self) -> str | None:
        """The id of the message whose handler sent this one, or None if no handler sent it."""
        return self._single.causation_id

    @property
    def attempt(self) -> int:
        """The number of this attempt, counting from 1. For a list, that of its first message."""
        return (self._delivery or self._work.delivery).attempts + 1

    @property
    def tenant(self) -> str | None:
        """The message's tenant, or None if it has none. All the messages of a list have the same one."""
        return (self._delivery or self._work.delivery).tenant

    @property
    def priority(self) -> int:
        """The priority that the message was sent with. For a list, that of its first message."""
        return (self._delivery or self._work.delivery).priority

    @property
    def headers(self) -> Headers:
        """The message's headers.

        For a list, reading a header raises `PostroadError` unless all of its messages have the same value.
        """
        return self._delivery.headers if self._delivery else CommonHeaders(self._work.deliveries)

    @property
    def each(self) -> list["Context"]:
        """The context of each message in this run, for middleware that also serves list handlers."""
        return [Context(self._work, delivery) for delivery in self._work.deliveries]

    @property
    def envelope(self) -> Envelope:
        """The message with all of its attributes and its undecoded body."""
        return self._single.envelope()

    @property
    def raw(self) -> Raw | None:
        """The message as its broker delivered it.

        It is None unless the message came from a bound place, or had a key or header that is not plain text.
        """
        packed = self._single.intake_header(RAW)
        return unpack(packed, self._single.body) if packed else None

    def send(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Send a message when this handler commits. If the run fails, nothing is sent.

        Args:
            message: An instance of a declared message class, or an `Envelope`.
            **options: See `SendOptions`.

        Returns:
            The new message's id.

        Raises:
            InvalidMessage: The message or an option is invalid.
            PostroadError: The handler has already ended.
        """
        return self._work.send(message, options, self._delivery).id

    def reply(self, message: object, *, delay: Duration | None = None) -> None:
        """Reply to the request being handled. The handler's return value is then not used as the reply.

        If the request has no return address, the message goes to its own channel, as with `send`.

        Args:
            message: The reply.
            delay: How long to wait before delivering it.

        Raises:
            InvalidMessage: The reply is invalid.
            Reject: The return address is not a valid channel.
            PostroadError: This is the context of a whole list, or the handler has already ended.
        """
        request, work = self._single, self._work
        if REPLY_TO in request.headers:
            work.reply(prepare(message, work.scope.bus, {"delay": delay}, request), request)
        else:
            self.send(message, delay=delay)

    def progress(self, value: object) -> None:
        """Report progress to whoever watches this conversation with `Bus.watch`.

        It does not wait for the commit, and is not undone if the run fails. It does not block.

        Args:
            value: Anything that JSON can hold, up to 64 KiB. One run may report 100,000 values or 64 MiB.

        Raises:
            InvalidMessage: The value is not JSON, or is past a limit.
            PostroadError: This is the context of a whole list, or the handler has already ended.
        """
        if self._work.report_progress is None:
            raise PostroadError("this handler has ended, so it can report no more progress")
        self._work.report_progress(self._single, value)

    def of(self, message: object) -> "Context":
        """Get the context of one message in a list handler.

        Args:
            message: One of the objects in the list that the handler was given.

        Returns:
            That message's context. What is sent through it has that message as its cause.

        Raises:
            PostroadError: The object is not in the list, or this is not a list handler.
        """
        delivery = self._work.members.get(id(message)) if self._work.members else None
        if delivery is None:
            raise PostroadError("ctx.of takes one of the messages that a batch handler was given")
        return Context(self._work, delivery)


def idempotency_key(subscription: tuple[str, str], message: Delivery, *call: str) -> str:
    """Derive the key for one message and subscription. `call` distinguishes several calls in one run."""
    parts = [*subscription, message.channel, message.source, message.id, *call]
    if revision := message.headers.get(REVISION):
        parts += [REVISION, str(revision)]
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "\0".join(parts)))
