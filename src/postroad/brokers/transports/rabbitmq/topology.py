"""Maps channels to RabbitMQ's exchanges and queues.

    postroad (topic) ── exact names ───────────────────────────────────> postroad.<service>
        └─ patterns ─> postroad:sieve ── the rest ─> postroad:events ──────────┘
                            └─ commands and documents ─> postroad:nowhere

A service has one queue, so that a key keeps its order across its channels. The sieve filters
commands out of pattern subscriptions, because a command in an auditor's queue would count as delivered.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote, unquote

from pika.channel import Channel

from postroad.brokers import wire
from postroad.brokers.protocol import QUEUE_CHANNEL, BrokerUnavailable, Exchange, Interest, Queue, Routes
from postroad.brokers.transports.rabbitmq import queues
from postroad.brokers.transports.rabbitmq.client import NOT_FOUND, Client, Refused
from postroad.core.errors import DeclarationError
from postroad.core.limits import MAX_NAME
from postroad.core.messages.topics import is_pattern, matches

EXCHANGE = "postroad"
SIEVE, EVENTS, NOWHERE = "postroad:sieve", "postroad:events", "postroad:nowhere"
QUEUE_PREFIX = "postroad."
TO_QUEUE = f"{QUEUE_CHANNEL}."


class Destination(NamedTuple):
    exchange: str
    routing_key: str


def queue_of(service: str) -> str:
    name = QUEUE_PREFIX + service
    if len(name.encode()) > MAX_NAME:
        raise DeclarationError(f"the name {service!r} is too long for a RabbitMQ queue: shorten it")
    return name


def channel_to(queue: str) -> str:
    """Encode any queue's name as a valid channel name that is published straight to that queue."""
    return TO_QUEUE + re.sub(r"^\.|\.(?=\.|$)", "%2E", quote(queue, safe="+/=:@"))


def declare_exchange(client: Client, channel: Channel) -> None:
    client.request(channel, channel.exchange_declare, EXCHANGE, "topic", durable=True)


class Topology:
    def __init__(self, routes: Routes) -> None:
        self._queues = {name: route.name for name, route in routes.items() if isinstance(route, Queue)}
        self._exchanges = {
            name: Destination(route.name, name if route.routing_key is None else route.routing_key)
            for name, route in routes.items()
            if isinstance(route, Exchange)
        }

    def destination(self, channel: str) -> Destination:
        if channel.startswith(TO_QUEUE):
            return Destination("", unquote(channel.removeprefix(TO_QUEUE)))
        if channel in self._queues:
            return Destination("", self._queues[channel])
        return self._exchanges.get(channel) or Destination(EXCHANGE, channel)

    def channel_of(
        self, exchange: str, routing_key: str | bytes, interests: Sequence[Interest]
    ) -> str | bytes | None:
        """The channel of a message in a service's own queue, or None if that cannot be told."""
        if not self._exchanges or not exchange:
            return routing_key
        everywhere = self._bound(interests)
        bound = [(name, place) for name, place in everywhere if place.exchange == exchange]
        if everywhere and not bound and exchange != EXCHANGE:
            # RabbitMQ names only the exchange that it was published to, which has passed it to another.
            is_own_name = any(name == routing_key and name not in self._exchanges for name, _ in interests)
            if is_own_name or len({place.exchange for _, place in everywhere}) > 1:
                return None
            bound = everywhere
        for name, place in bound:
            if isinstance(routing_key, str) and matches(place.routing_key, routing_key):
                return name
        # A fanout or headers exchange ignores the routing key.
        return bound[0][0] if bound and exchange != EXCHANGE else routing_key

    def _bound(self, interests: Sequence[Interest]) -> list[tuple[str, Destination]]:
        return [(name, self._exchanges[name]) for name, _ in interests if name in self._exchanges]

    def bind_again(self, client: Client, service: str, interests: Sequence[Interest]) -> None:
        """An exchange that its owner deletes and declares again has lost its bindings."""
        if bound := self._bound(interests):
            with _declaring(client) as channel:
                for _, place in bound:
                    client.request(channel, channel.queue_bind, queue_of(service), *place)

    def foreign_queues(self, interests: Sequence[Interest]) -> dict[str, str]:
        """The existing queues to consume, each with its channel."""
        found: dict[str, str] = {}
        for name, _ in interests:
            if name in self._queues and found.setdefault(self._queues[name], name) != name:
                raise DeclarationError(f"two channels read the queue {self._queues[name]!r}: keep one")
        return found

    def declare(self, client: Client, service: str, interests: Sequence[Interest]) -> None:
        queue = queue_of(service)
        with _declaring(client) as channel:
            declare_exchange(client, channel)
            queues.ensure(client, queue)
            client.request(channel, channel.queue_declare, queue, passive=True)  # Its owner may have made it.
            for name, kind in interests:
                exchange, key = self.destination(name)
                if not exchange:
                    client.request(channel, channel.queue_declare, key, passive=True)
                elif name not in self._exchanges and kind == "event" and is_pattern(name):
                    _declare_sieve(client, channel)
                    client.request(channel, channel.queue_bind, queue, EVENTS, name)
                    client.request(channel, channel.exchange_bind, SIEVE, EXCHANGE, name)
                else:
                    client.request(channel, channel.queue_bind, queue, exchange, key)

    def withdraw(self, client: Client, service: str, channels: Sequence[str]) -> None:
        channel = client.open_channel()
        for exchange, key in map(self.destination, channels):
            if exchange:
                client.request(channel, channel.queue_unbind, queue_of(service), exchange, key)
            if exchange == EXCHANGE and is_pattern(key):
                client.request(channel, channel.queue_unbind, queue_of(service), EVENTS, key)


@contextmanager
def _declaring(client: Client) -> Iterator[Channel]:
    channel = client.open_channel()
    try:
        yield channel
    except Refused as refusal:
        if refusal.code == NOT_FOUND:  # Its owner may still create it, or its node may come back.
            raise BrokerUnavailable(f"{refusal}. Nothing is received until it is there") from None
        raise
    client.schedule(channel.close)


def _declare_sieve(client: Client, channel: Channel) -> None:
    """A binding cannot be negated, so events go by an alternate exchange, which gets what no binding took."""
    client.request(channel, channel.exchange_declare, EVENTS, "topic", durable=True)
    client.request(channel, channel.exchange_declare, NOWHERE, "fanout", durable=True)
    rest = {"alternate-exchange": EVENTS}
    client.request(channel, channel.exchange_declare, SIEVE, "headers", durable=True, arguments=rest)
    for kind in ("command", "document"):
        filters = {"x-match": "any"} | {prefix + wire.KIND: kind for prefix in wire.PREFIXES}
        client.request(channel, channel.exchange_bind, NOWHERE, SIEVE, arguments=filters)
