"""What the engine asks of a broker. `postroad.brokers.conformance` holds a transport to it.

A transport is a wire: it retries nothing and remembers nothing, since the store does both.
Publishers and consumers block, and each belongs to one thread at a time. After any
`BrokerError`, close the one that raised it and open another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from postroad.core.errors import PostroadError
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.types import Kind

QUEUE_CHANNEL = "amqp-queue"  # the first word of the channel that stands for a foreign client's reply_to


class BrokerError(PostroadError):
    """The broker refuses these credentials, permissions or settings. One line, with no password."""


class BrokerUnavailable(BrokerError):
    """The broker is down or silent, or has lost a queue. A new connection may succeed."""


class Departure(NamedTuple):
    envelope: Envelope
    kind: Kind


class Outcome(NamedTuple):
    """What became of one published message.

    - `confirmed`: the broker has taken responsibility for it.
    - `later`: it has no queue yet, its queue is full, or an earlier message of its key was not
      confirmed. Publish it again after a pause.
    - `undeliverable`: the broker will never take it as it is.
    """

    status: Literal["confirmed", "later", "undeliverable"]
    reason: str = ""


CONFIRMED = Outcome("confirmed")
BEHIND = Outcome("later", "an earlier message of its key has not been delivered")


class Interest(NamedTuple):
    """A channel that a service consumes: a name, or a pattern with `*` (a word) and `#` (any number).

    A pattern for events never takes a command or document, which must wait for its own handler.
    """

    channel: str
    kind: Kind


class Received(NamedTuple):
    """One message from a broker. Its envelope can always be stored.

    `identity` says where the envelope's id came from:

    - `carried`: from the sender, so a repeat has the same one.
    - `position`: from its place in a log, so a redelivery has the same one.
    - `made_up`: it is new at each delivery. If `redelivered` too, the message may be stored already.

    With a `problem`, the message is unusable and must not be handled. The envelope then has the
    body as it came, and all else that came in its `original` header. If that does not fit a
    header, the body is a JSON object of `original` and `body_base64`.
    """

    envelope: Envelope
    identity: Literal["carried", "position", "made_up"]
    redelivered: bool = False  # as far as the broker tells: Kafka does not
    problem: str | None = None
    kind: Kind | None = None  # if the sender said that it is no event


@dataclass(frozen=True)
class Queue:
    """An existing RabbitMQ queue."""

    name: str


@dataclass(frozen=True)
class Exchange:
    """An existing RabbitMQ exchange. The routing key defaults to the channel."""

    name: str
    routing_key: str | None = None


@dataclass(frozen=True)
class Topic:
    """An existing Kafka topic."""

    name: str


Place: TypeAlias = Queue | Exchange | Topic
Routes: TypeAlias = Mapping[str, Place]
"""Channels that live in another system's places, which are used but never created or changed."""


class Publisher(Protocol):
    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        """Send the batch, and wait for the outcome of each message.

        No message arrives before an earlier one of its key on its channel, and none is confirmed
        unless every earlier one of its key in the batch is. An event that nobody consumes is
        confirmed. After `BrokerUnavailable` any of the batch may have arrived: publish it all
        again, and first arrivals stay in order.
        """

    def close(self) -> None:
        """Let go of the connection. Never raises."""


class Consumer(Protocol):
    """One worker's share of a service's messages.

    The workers of a service get each key of a channel in order, one worker at a time. A worker
    that takes over starts at the first unacknowledged message. A consumer keeps its place while
    it is not called, so a batch may be held, or intake paused, with no message used up.
    """

    def receive(self, limit: int, timeout: float) -> list[Received]:
        """Up to `limit` messages that are here now, waiting `timeout` seconds only for the first."""

    def acknowledge(self) -> None:
        """Tell the broker that all received so far is stored. Some of it may still come again."""

    def is_drained(self) -> bool:
        """Whether the broker has nothing more for this worker just now.

        If it ever makes ids up, it asks the broker, and so proves that what it holds is still its own.
        """

    def close(self) -> None:
        """Give back all that is unacknowledged. Never raises."""


class Transport(Protocol):
    """A broker's address and settings. It holds no connection, and threads may share it."""

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        """Make the broker keep these channels' messages for `service` from now on. Idempotent."""

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        """Stop keeping these channels' commands for `service`, if the broker does. Idempotent."""

    def publisher(self) -> Publisher:
        """Connect to send."""

    def consumer(self, service: str, interests: Sequence[Interest]) -> Consumer:
        """Declare, and connect to receive."""
