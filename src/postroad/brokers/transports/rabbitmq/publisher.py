"""Publishes persistent messages with pipelined confirms. A message counts if confirmed and not returned."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import pika
from pika import exceptions, spec
from pika.channel import Channel
from pika.data import encode_short_string

from postroad.brokers import wire
from postroad.brokers.protocol import CONFIRMED, Departure, Outcome, Routes
from postroad.brokers.transports.ordering import BatchRefusal, publish_in_key_order
from postroad.brokers.transports.rabbitmq.client import ACCESS_REFUSED, NOT_FOUND, Client, Refused
from postroad.brokers.transports.rabbitmq.settings import Settings
from postroad.brokers.transports.rabbitmq.topology import (
    EXCHANGE,
    QUEUE_PREFIX,
    TO_QUEUE,
    Destination,
    Topology,
    declare_exchange,
)
from postroad.core.limits import MAX_NAME
from postroad.core.messages.outgoing import REPLY_TO

DIRECT_REPLY = "amq.rabbitmq.reply-to."
HEADER_FRAME_OVERHEAD = 20
MAX_EXPIRATION = 2**32  # Milliseconds. RabbitMQ refuses a longer one.
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024  # A whole transaction must be transferred within one timeout.
NOT_TAKEN = Outcome("later", "the broker did not take it: its queue may be full")


class _Properties(pika.BasicProperties):
    """Encoded only once, both to measure and to send, because encoding is the slowest step of publishing."""

    def freeze(self) -> int:
        """Encode the properties, and return their size."""
        self._encoded = b"".join(super().encode())
        return len(self._encoded)

    def encode(self) -> list[bytes]:
        return [self._encoded]


class _Publication(NamedTuple):
    destination: Destination
    body: bytes
    properties: pika.BasicProperties
    if_returned: Outcome | None  # None if the message needs no queue.


class RabbitPublisher:
    def __init__(self, settings: Settings, routes: Routes) -> None:
        self._prefix = settings.attribute_prefix
        self._topology = Topology(routes)
        self._client = Client(settings)
        self._frame_max = self._client.connection.params.frame_max
        self._channel: _ConfirmedChannel | None = None
        self._transaction: _Transaction | None = None
        self._exchanges = {""}  # Those that are known to exist.

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        return publish_in_key_order(batch, self._send, self._send_in_transaction)

    def close(self) -> None:
        self._client.close()

    def _send(self, messages: Sequence[Departure]) -> list[Outcome | BatchRefusal]:
        prepared = [self._prepare(message) for message in messages]
        # Publishing to a missing exchange would close the channel, and leave the other messages unconfirmed.
        wanted = {item.destination.exchange for item in prepared if isinstance(item, _Publication)}
        missing = {name: why for name in wanted - self._exchanges if (why := self._check_exchange(name))}
        prepared = [
            missing.get(item.destination.exchange, item) if isinstance(item, _Publication) else item
            for item in prepared
        ]
        channel = self._channel = self._channel or _ConfirmedChannel(self._client)
        results = iter(channel.publish([item for item in prepared if isinstance(item, _Publication)]))
        if not channel.usable:
            self._channel, self._exchanges = None, {""}
        return [next(results) if isinstance(item, _Publication) else item for item in prepared]

    def _send_in_transaction(self, messages: Sequence[Departure]) -> bool:
        if sum(len(message.envelope.body or b"") for message in messages) > MAX_TRANSACTION_BYTES:
            return False
        prepared = [item for item in map(self._prepare, messages) if isinstance(item, _Publication)]
        # Another system's queue may be a classic one, which can refuse part of a transaction.
        if len(prepared) < len(messages) or any(item.destination.exchange != EXCHANGE for item in prepared):
            return False
        self._transaction = self._transaction or _Transaction(self._client)
        try:
            return self._transaction.commit(prepared)
        except Refused:
            self._transaction = None
            return False

    def _check_exchange(self, exchange: str) -> Outcome | None:
        """Return the outcome for messages to this exchange if it is missing, and otherwise None."""
        channel = self._client.open_channel()
        try:
            if exchange == EXCHANGE:
                declare_exchange(self._client, channel)
            else:
                self._client.request(channel, channel.exchange_declare, exchange, passive=True)
        except Refused as refusal:
            if refusal.code != ACCESS_REFUSED:  # A user who may not configure it may still write to it.
                return Outcome("later", str(refusal))
        self._client.schedule(channel.close)
        self._exchanges.add(exchange)
        return None

    def _prepare(self, message: Departure) -> _Publication | Outcome:
        envelope, kind = message
        destination = self._topology.destination(envelope.channel)
        reply_channel = envelope.headers.get(REPLY_TO)
        reply_to = self._topology.destination(str(reply_channel)).routing_key if reply_channel else None
        correlation_id, expiration = envelope.correlation_id, None
        if destination.exchange != EXCHANGE and not envelope.channel.startswith(
            TO_QUEUE
        ):  # another system's place
            if reply_channel and not str(reply_channel).startswith(TO_QUEUE):
                # A classic server answers to a queue, and repeats nothing of the request but this id.
                reply_to, correlation_id = f"{QUEUE_PREFIX}{envelope.source}", envelope.id
            if envelope.expires_at:  # In Postroad's own queues it stays, and becomes a visible dead letter.
                left = (envelope.expires_at.timestamp() - time.time()) * 1000
                expiration = str(max(0, int(left))) if left < MAX_EXPIRATION else None
        properties = _Properties(
            content_type=envelope.content_type,
            headers=wire.headers_of(envelope, kind, self._prefix),
            delivery_mode=spec.PERSISTENT_DELIVERY_MODE,
            correlation_id=correlation_id,
            expiration=expiration,
            reply_to=reply_to,
            message_id=envelope.id,
            timestamp=int(envelope.accepted_at.timestamp()) if envelope.accepted_at else None,
            type=envelope.type,
        )
        try:
            encode_short_string([], destination.exchange)
            encode_short_string([], destination.routing_key)
            size = properties.freeze()
        except exceptions.ShortStringTooLong:
            return Outcome("undeliverable", f"a name in it is over the {MAX_NAME} bytes that AMQP allows")
        if size + HEADER_FRAME_OVERHEAD > self._frame_max:
            limit = f"{self._frame_max:,}"
            return Outcome("undeliverable", f"its headers are over the broker's frame_max of {limit}")
        return _Publication(destination, envelope.body or b"", properties, _if_returned(message, destination))


def _if_returned(message: Departure, destination: Destination) -> Outcome | None:
    channel = message.envelope.channel
    if channel.startswith(TO_QUEUE):
        if destination.routing_key.startswith(DIRECT_REPLY):
            return None  # RabbitMQ 3 would return the message even though it was delivered.
        return Outcome("undeliverable", f"the reply queue {destination.routing_key!r} is gone")
    if message.kind == "event" and destination.exchange:
        return None
    return Outcome("later", f"no queue takes {channel!r} yet: start the service that handles it")


def _write(channel: Channel, publications: Sequence[_Publication]) -> None:
    for destination, body, properties, if_returned in publications:
        channel.basic_publish(*destination, body, properties, mandatory=if_returned is not None)


class _Transaction:
    """With confirms, a queue at its length limit may refuse one message and take the next.

    A quorum queue takes all of a transaction or none of it, and the commit waits until it is on disk.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._returns: list[object] = []
        channel = self._channel = client.open_channel()
        client.schedule(
            lambda: channel.add_on_return_callback(lambda _, method, *__: self._returns.append(method))
        )
        client.request(channel, channel.tx_select)

    def commit(self, messages: Sequence[_Publication]) -> bool:
        self._returns.clear()
        self._client.schedule(partial(_write, self._channel, messages))
        self._client.request(self._channel, self._channel.tx_commit)
        return not self._returns


class _ConfirmedChannel:
    def __init__(self, client: Client) -> None:
        self.usable = True
        self._client = client
        self._last_tag = 0
        self._unconfirmed: OrderedDict[int, None] = OrderedDict()
        self._not_taken: set[int] = set()
        self._returned: set[tuple[object, ...]] = set()
        channel = self._channel = client.open_channel()
        client.schedule(lambda: channel.add_on_return_callback(self._on_return))
        client.request(channel, channel.confirm_delivery, self._on_confirm)

    def publish(self, messages: Sequence[_Publication]) -> list[Outcome | BatchRefusal]:
        client = self._client
        tags = range(self._last_tag + 1, self._last_tag + 1 + len(messages))
        self._last_tag += len(messages)
        with client.changed:
            self._unconfirmed = OrderedDict.fromkeys(tags)
            self._not_taken, self._returned = set(), set()
        client.schedule(partial(_write, self._channel, messages))
        # The timeout runs from the last confirm, so a large batch gets through on a slow network.
        while (left := len(self._unconfirmed)) and not client.refusal(self._channel):
            client.expect(partial(self._has_progressed, left))
        with client.changed:
            closure = client.refusal(self._channel)
            client.forget(self._channel)
            self.usable = closure is None
            return [self._outcome(tag, item, closure) for tag, item in zip(tags, messages, strict=True)]

    def _has_progressed(self, left: int) -> bool:
        return len(self._unconfirmed) < left or self._client.refusal(self._channel) is not None

    def _outcome(
        self, tag: int, item: _Publication, closure: exceptions.ChannelClosedByBroker | None
    ) -> Outcome | BatchRefusal:
        if closure and tag in self._unconfirmed:
            is_fixable = closure.reply_code in (ACCESS_REFUSED, NOT_FOUND)
            return BatchRefusal(Outcome("later" if is_fixable else "undeliverable", closure.reply_text))
        if item.if_returned and (*item.destination, item.properties.message_id) in self._returned:
            return item.if_returned
        return NOT_TAKEN if tag in self._not_taken else CONFIRMED

    def _on_return(self, _: Channel, method: Any, properties: pika.BasicProperties, body: bytes) -> None:
        with self._client.changed:
            self._returned.add((method.exchange, method.routing_key, properties.message_id))

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        with self._client.changed:
            tags = [method.delivery_tag]
            if method.multiple:
                tags = list(takewhile(lambda tag: tag <= method.delivery_tag, self._unconfirmed))
            for tag in tags:
                self._unconfirmed.pop(tag, None)
            if isinstance(method, spec.Basic.Nack):
                self._not_taken.update(tags)
            self._client.changed.notify_all()
