"""The interface between Postroad and a broker. `postroad.brokers.conformance` tests a transport against it.

A transport does not retry or deduplicate, because the store does both. Publishers and consumers block, and
each is used by one thread at a time. After a `BrokerError`, Postroad closes the publisher or consumer that
raised it, and opens another. Any other exception is treated as a bug in the transport.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias

from postroad.core.errors import DeclarationError, PostroadError
from postroad.core.messages import topics
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.raw import Raw
from postroad.core.messages.types import Kind

QUEUE_CHANNEL = topics.REPLY_QUEUES
"""The first word of a channel that stands for the reply queue of a client that is not Postroad."""


class BrokerError(PostroadError):
    """The broker refuses the credentials, permissions or settings.

    The text is shown to operators, so it must be one line without a password.
    """


class BrokerUnavailable(BrokerError):
    """The broker is down or silent, or has lost a queue. A new connection may succeed."""


class Departure(NamedTuple):
    """A message to publish.

    Attributes:
        envelope: The message. All of it but `accepted_at` must arrive unchanged.
        kind: "event", "command" or "document".
    """

    envelope: Envelope
    kind: Kind


class Outcome(NamedTuple):
    """The result of publishing one message.

    Attributes:
        status: "confirmed" if the broker has taken responsibility for the message. "later" if publishing
            may succeed after a delay: there is no queue yet, the queue is full, or an earlier message with
            the same key was not confirmed. "undeliverable" if the broker will never accept the message.
        reason: An explanation for operators. It is required unless the message is confirmed.
    """

    status: Literal["confirmed", "later", "undeliverable"]
    reason: str = ""


CONFIRMED = Outcome("confirmed")
"""The outcome of a message that the broker has accepted."""

BEHIND = Outcome("later", "an earlier message of its key has not been delivered")
"""The outcome of a message that was not sent, because an earlier one with its key was not confirmed."""


class Interest(NamedTuple):
    """A channel that a service consumes.

    Attributes:
        channel: A channel's name, or a pattern in which `*` is one word and `#` is any number of words.
        kind: "event", "command" or "document".
    """

    channel: str
    kind: Kind

    def matches(self, channel: str, kind: Kind) -> bool:
        """Tell whether a message is for this interest, for a transport that does its own routing.

        A pattern for events never matches a command or document, which must wait for its own handler.

        Args:
            channel: The message's channel.
            kind: The message's kind.

        Returns:
            True if the service should receive the message.
        """
        if not topics.is_pattern(self.channel):
            return channel == self.channel
        return (kind == "event" or self.kind != "event") and topics.matches(self.channel, channel)


class Received(NamedTuple):
    """A message from a broker.

    Attributes:
        envelope: The message. It must be storable, even if there is a `problem`.
        identity: Where the envelope's id came from. "carried" is the sender's id, which a duplicate also
            has. "position" is derived from a position in a log, so a redelivery has the same id. "made_up"
            is new at each delivery.
        redelivered: Whether the broker says that it has delivered the message before. If the id is made
            up, the message may then be stored already.
        problem: Why the message is unusable, which makes it a dead letter. The envelope then has the body
            as it came, and everything else in its `original` header. If that does not fit in a header, the
            body is a JSON object of `original` and `body_base64`.
        kind: "command" or "document" if it was published as one, and None for an event.
        raw: The message in the broker's own terms, for the functions of `Bus.bind`. Without it, they get the
            envelope's body, key and headers.
        is_lossy: Whether the envelope could not hold a key or header as it came. `raw` is then stored too.
        has_type: Whether the envelope's type is the sender's, and not just a default.
        answers: For another system's reply, the id of the request. Intake then gives it that request's
            return address as its channel.
    """

    envelope: Envelope
    identity: Literal["carried", "position", "made_up"]
    redelivered: bool = False
    problem: str | None = None
    kind: Kind | None = None
    raw: Raw | None = None
    is_lossy: bool = False
    has_type: bool = True
    answers: str | None = None


@dataclass(frozen=True)
class Queue:
    """An existing queue, such as one on RabbitMQ, for `Bus.bind`.

    Attributes:
        name: The queue's name on the broker.
    """

    name: str


@dataclass(frozen=True)
class Exchange:
    """An existing exchange, such as one on RabbitMQ, for `Bus.bind`.

    Attributes:
        name: The exchange's name on the broker.
        routing_key: The key to publish and bind with. The default is the channel's name.
    """

    name: str
    routing_key: str | None = None


@dataclass(frozen=True)
class Topic:
    """An existing topic, such as one on Kafka, for `Bus.bind`.

    Attributes:
        name: The topic's name on the broker.
    """

    name: str


Place: TypeAlias = Queue | Exchange | Topic
"""A destination that belongs to another system. A transport uses it, and never creates or changes it."""

Routes: TypeAlias = Mapping[str, Place]
"""The place of each channel that is bound to one."""


@dataclass(frozen=True)
class Shard(ABC):
    """One of several stores among which a service's keys are divided.

    A transport that can deliver each key to its own shard subclasses this, and sets `Transport.shard`.

    Attributes:
        number: This shard's number, from 0.
        count: How many shards the service has.
        remedy: What to tell an operator about a message that was delivered to the wrong shard.
    """

    number: int
    count: int
    remedy: ClassVar[str] = "send it again, partitioned by its key"

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    @abstractmethod
    def owner(self, key: str) -> Self:
        """Find the shard to which the broker delivers a key.

        Args:
            key: A message's key.

        Returns:
            The shard that owns the key.
        """

    def reply_channel(self, channel: str) -> str:
        """Name the channel on which replies reach this shard, whatever their key.

        Args:
            channel: One of the service's reply channels. The consumer reports the replies under this name.

        Returns:
            The channel that repliers are told to use instead.
        """
        return f"{channel}.share-{self.number}"

    def consumer_name(self, service: str, token: str) -> str:
        """Name this shard's consumers.

        Args:
            service: The bus's name.
            token: A random value that identifies the store.

        Returns:
            The name that `Transport.consumer` is given as `service`.
        """
        return f"{service}:share-{self.number}-of-{self.count}:{token}"


class Publisher(Protocol):
    """A connection for publishing."""

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        """Publish messages, and wait for the outcome of each.

        No message may arrive before an earlier one with the same key and channel. Once a message is not
        confirmed, every later one with its key in the batch is `BEHIND`. Messages without a key are
        independent. An event that nobody consumes is confirmed. A command or document is "later" until a
        service has declared an interest in it.

        Args:
            batch: The messages, in order. It may be empty.

        Returns:
            An outcome for each message, in the same order.

        Raises:
            BrokerError: The connection is unusable. Any of the messages may have arrived, and Postroad
                publishes all of them again.
        """

    def close(self) -> None:
        """Close the connection. This never raises, and may be called twice."""


class Consumer(Protocol):
    """One worker's connection for receiving a service's messages.

    A service may have several consumers at once. A message may be delivered more than once, but never
    while an earlier one with its key and channel is unacknowledged and was given only to another consumer.
    So a consumer that takes over starts at the first unacknowledged message. Postroad may hold a batch, or
    make no call, for any length of time, and that must not lose a message. The broker must also requeue
    what is unacknowledged when a consumer's process is killed, and so never calls `close`.
    """

    def receive(self, limit: int, timeout: float) -> list[Received]:
        """Take the next messages, without waiting for a full batch.

        Args:
            limit: The most messages to return.
            timeout: The most seconds to wait for the first message.

        Returns:
            The messages that are available now, or an empty list after the timeout.

        Raises:
            BrokerError: The connection is unusable.
        """

    def acknowledge(self) -> None:
        """Tell the broker that all the messages received so far are stored. There may be none.

        Raises:
            BrokerError: The connection is unusable.
        """

    def is_drained(self) -> bool:
        """Tell whether this consumer has received everything, so that `--until-idle` may stop.

        A transport that makes ids up must ask the broker here. Postroad takes the answer as proof that the
        unacknowledged messages have not been given to another consumer.

        Returns:
            True if the broker has no more messages for this consumer just now.

        Raises:
            BrokerError: The connection is unusable.
        """

    def close(self) -> None:
        """Close the connection, and requeue what is unacknowledged. Never raises, and may be called twice."""


class Backlog(NamedTuple):
    """The messages that wait in one place for a service.

    Attributes:
        name: The queue or topic.
        messages: How many the service has yet to receive.
    """

    name: str
    messages: int


class Monitor(Protocol):
    """A connection that measures a service's backlog in the broker, and changes nothing."""

    def backlogs(self) -> list[Backlog]:
        """Measure now.

        Returns:
            An entry for each queue or topic that exists.

        Raises:
            BrokerError: The connection is unusable.
        """

    def close(self) -> None:
        """Close the connection. This never raises, and may be called twice."""


class History(Protocol):
    """A connection that reads old messages again, and moves no consumer's position.

    Attributes:
        size: At most this many messages will be read.
    """

    size: int

    def read(self, limit: int) -> list[tuple[Received, bool]] | None:
        """Take the next messages, in the order of their keys, up to the last that existed at the start.

        Args:
            limit: The most messages to return.

        Returns:
            Each message, and whether the service had acknowledged it at the start. The list may be empty.
            None means that all are read.

        Raises:
            BrokerError: The connection is unusable.
        """

    def close(self) -> None:
        """Close the connection. This never raises, and may be called twice."""


class Transport(ABC):
    """The base class of transports. A subclass implements `declare`, `publisher` and `consumer`.

    A transport holds a broker's address and settings, but no connection. Threads share it. Every process
    that uses the bus creates it, including those that only send, so its constructor must do no I/O.

    Attributes:
        place_types: Which of `Queue`, `Exchange` and `Topic` a channel can be bound to. By default, none.
        routes: The channels that are bound to places. `with_routes` sets it.
        ordered_channels: The channels and patterns of which one handler takes several. A key must keep its
            order across these. A transport with one queue for each service can ignore them.
        batch_limit: The most messages that intake stores at once, if a `max_pending` limits that.
        limits_deliveries: Whether the broker may drop a message that it has delivered too often. Intake then
            connects only when the store has room, and the consumer should hold at most `batch_limit`.
        keeps_history: Whether it implements `history`.
        stamps_records: Whether its publisher has a method `set_time(now, asked_at)`. Before each batch, that
            gets the store's time in seconds since 1970, and the `time.monotonic()` at which it was asked for.
        declares_before_ready: Whether a worker calls `declare` before it reports that it is ready. Set it
            to False if the broker keeps events for services that have not declared yet.
        has_reply_queues: Whether it delivers a channel under `QUEUE_CHANNEL` to a client's reply queue.
        shard: The part of the service's keys that it consumes, or None for all of them.
    """

    place_types: tuple[type[Place], ...] = ()
    routes: Routes = MappingProxyType({})
    ordered_channels: frozenset[str] = frozenset()
    batch_limit: int | None = None
    limits_deliveries: bool = False
    keeps_history: bool = False
    stamps_records: bool = False
    declares_before_ready: bool = True
    has_reply_queues: bool = False
    shard: Shard | None = None

    @cached_property  # Unlike a property, it lets a subclass assign the attribute.
    def name(self) -> str:
        """The broker's name in logs and health reports, without a password. By default, the class's name."""
        return type(self).__name__

    @cached_property
    def system(self) -> str:
        """The `messaging.system` attribute of its spans. By default, the class's name in lower case."""
        return type(self).__name__.lower()

    @abstractmethod
    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        """Make the broker keep messages for a service from now on. This is idempotent.

        Args:
            service: The bus's name.
            interests: The channels to keep, in addition to those that were declared before.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """

    @abstractmethod
    def publisher(self) -> Publisher:
        """Connect for publishing.

        Returns:
            A new publisher, which the caller closes.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """

    @abstractmethod
    def consumer(self, service: str, interests: Sequence[Interest]) -> Consumer:
        """Declare the interests, and connect for receiving.

        Args:
            service: The bus's name. Each service gets its own copy of a message.
            interests: The channels to receive. A message that matches several is delivered once.

        Returns:
            A new consumer, which the caller closes.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """

    def withdraw(self, service: str, channels: Sequence[str]) -> None:  # noqa: B027
        """Stop keeping messages for a service whose handler has gone. This is idempotent.

        The default does nothing, which suits a broker that keeps no queue for each service.

        Args:
            service: The bus's name.
            channels: The channels and patterns, as they were declared.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """

    def monitor(self, service: str, interests: Sequence[Interest]) -> Monitor | None:
        """Connect for measuring the backlog that `postroad status` shows. By default, there is none.

        Args:
            service: As for `consumer`.
            interests: As for `consumer`.

        Returns:
            A new monitor, which the caller closes, or None if the broker cannot tell.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """
        return None

    def history(self, service: str, interests: Sequence[Interest], since: float) -> History:
        """Connect for `postroad replay --from-broker`. It is called only if `keeps_history` is set.

        Args:
            service: As for `consumer`.
            interests: The channels to read.
            since: The time of the first message to read, in seconds since the epoch.

        Returns:
            A new reader, which the caller closes.

        Raises:
            BrokerError: The broker is unavailable, or refuses.
        """
        raise NotImplementedError

    def check(self) -> None:  # noqa: B027
        """Check the settings and the client library, without connecting. The default does nothing.

        `postroad run` calls this at its start. A process that only sends never calls it.

        Raises:
            PostroadError: The transport cannot work, so the workers do not start.
        """

    def with_routes(self, routes: Routes) -> Self:
        """Bind channels to places, without changing this transport.

        Args:
            routes: The places to add to `routes`.

        Returns:
            A shallow copy that has the routes, or this transport if there are none to add.

        Raises:
            DeclarationError: A place is not of one of the `place_types`.
        """
        if not routes:
            return self
        for channel, place in routes.items():
            if not isinstance(place, self.place_types):
                names = [each.__name__ for each in self.place_types]
                choices = " or ".join(f"an {name}" if name[0] in "AEIOU" else f"a {name}" for name in names)
                problem = f"can only use {' or '.join(names)}" if names else "has no such places"
                remedy = f"bind it to {choices}" if names else "leave the place out"
                raise DeclarationError(
                    f"{channel!r} is bound to {place}, but {self.name} {problem}: "
                    f"{remedy}, or give bind a broker="
                )
        routed = copy.copy(self)
        vars(routed)["routes"] = {**self.routes, **routes}  # A subclass may be a frozen dataclass.
        return routed
