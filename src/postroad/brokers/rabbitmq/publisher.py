"""Persistent messages with pipelined confirms. Sent means confirmed and not returned."""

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
from postroad.brokers.ordering import Suspect, publish_in_key_order
from postroad.brokers.protocol import CONFIRMED, Departure, Outcome
from postroad.brokers.rabbitmq.link import ACCESS_REFUSED, NOT_FOUND, Link, Refused
from postroad.brokers.rabbitmq.settings import Settings
from postroad.brokers.rabbitmq.topology import (
    EXCHANGE,
    TO_QUEUE,
    Destination,
    Topology,
    declare_exchange,
)
from postroad.core.limits import MAX_NAME
from postroad.core.messages.outgoing import REPLY_TO

DIRECT_REPLY = "amq.rabbitmq.reply-to."
HEADER_FRAME_OVERHEAD = 20
LARGEST_TRAIN = 4 * 1024 * 1024  # bytes, all of which must cross within one timeout
NOT_TAKEN = Outcome("later", "the broker did not take it: its queue may be full")


class _Properties(pika.BasicProperties):
    """Encoded once, to be measured and to be sent, as that is the dearest step of publishing."""

    def seal(self) -> int:
        """Returns the size."""
        self._encoded = b"".join(super().encode())
        return len(self._encoded)

    def encode(self) -> list[bytes]:
        return [self._encoded]


class _Publication(NamedTuple):
    destination: Destination
    body: bytes
    properties: pika.BasicProperties
    if_returned: Outcome | None  # None: it needs no queue


class RabbitPublisher:
    def __init__(self, settings: Settings, topology: Topology) -> None:
        self._prefix = settings.attribute_prefix
        self._topology = topology
        self._link = Link(settings)
        self._frame_max = self._link.connection.params.frame_max
        self._channel: _ConfirmedChannel | None = None
        self._transaction: _Transaction | None = None
        self._exchanges = {""}  # known to exist

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        return publish_in_key_order(batch, self._send, self._send_train)

    def close(self) -> None:
        self._link.close()

    def _send(self, wave: Sequence[Departure]) -> list[Outcome | Suspect]:
        prepared = [self._prepare(message) for message in wave]
        # Publishing to a missing exchange would close the channel, and put its neighbours in doubt.
        wanted = {item.destination.exchange for item in prepared if isinstance(item, _Publication)}
        missing = {name: why for name in wanted - self._exchanges if (why := self._find(name))}
        prepared = [
            missing.get(item.destination.exchange, item) if isinstance(item, _Publication) else item
            for item in prepared
        ]
        channel = self._channel = self._channel or _ConfirmedChannel(self._link)
        results = iter(channel.publish([item for item in prepared if isinstance(item, _Publication)]))
        if not channel.usable:
            self._channel, self._exchanges = None, {""}
        return [next(results) if isinstance(item, _Publication) else item for item in prepared]

    def _send_train(self, train: Sequence[Departure]) -> bool:
        if sum(len(message.envelope.body or b"") for message in train) > LARGEST_TRAIN:
            return False
        prepared = [item for item in map(self._prepare, train) if isinstance(item, _Publication)]
        # Another system's queue may be a classic one, which can refuse part of a transaction.
        if len(prepared) < len(train) or any(item.destination.exchange != EXCHANGE for item in prepared):
            return False
        self._transaction = self._transaction or _Transaction(self._link)
        try:
            return self._transaction.commit(prepared)
        except Refused:
            self._transaction = None
            return False

    def _find(self, exchange: str) -> Outcome | None:
        """Why nothing can be published to this exchange, if so."""
        channel = self._link.open_channel()
        try:
            if exchange == EXCHANGE:
                declare_exchange(self._link, channel)
            else:
                self._link.request(channel, channel.exchange_declare, exchange, passive=True)
        except Refused as refusal:
            if refusal.code != ACCESS_REFUSED:  # a user who may not configure it may still write to it
                return Outcome("later", str(refusal))
        self._link.soon(channel.close)
        self._exchanges.add(exchange)
        return None

    def _prepare(self, message: Departure) -> _Publication | Outcome:
        envelope, kind = message
        destination = self._topology.destination(envelope.channel)
        reply_channel = envelope.headers.get(REPLY_TO)
        reply_to = self._topology.destination(str(reply_channel)).routing_key if reply_channel else None
        properties = _Properties(
            content_type=envelope.content_type,
            headers=wire.headers_of(envelope, kind, self._prefix),
            delivery_mode=spec.PERSISTENT_DELIVERY_MODE,
            correlation_id=envelope.correlation_id,
            reply_to=reply_to,
            message_id=envelope.id,
            timestamp=int(envelope.accepted_at.timestamp()) if envelope.accepted_at else None,
            type=envelope.type,
        )
        try:
            encode_short_string([], destination.exchange)
            encode_short_string([], destination.routing_key)
            size = properties.seal()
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
            return None  # RabbitMQ 3 would return it even though it was delivered
        return Outcome("undeliverable", f"the reply queue {destination.routing_key!r} is gone")
    if message.kind == "event" and destination.exchange:
        return None
    return Outcome("later", f"no queue takes {channel!r} yet: start the service that handles it")


def _write(channel: Channel, publications: Sequence[_Publication]) -> None:
    for destination, body, properties, if_returned in publications:
        channel.basic_publish(*destination, body, properties, mandatory=if_returned is not None)


class _Transaction:
    """Under confirms, a queue at its length limit may refuse one message and take the next.

    A quorum queue takes all of a transaction or none of it, and the commit waits for its disks.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._returns: list[object] = []
        channel = self._channel = link.open_channel()
        link.soon(lambda: channel.add_on_return_callback(lambda _, method, *__: self._returns.append(method)))
        link.request(channel, channel.tx_select)

    def commit(self, train: Sequence[_Publication]) -> bool:
        self._returns.clear()
        self._link.soon(partial(_write, self._channel, train))
        self._link.request(self._channel, self._channel.tx_commit)
        return not self._returns


class _ConfirmedChannel:
    def __init__(self, link: Link) -> None:
        self.usable = True
        self._link = link
        self._last_tag = 0
        self._unconfirmed: OrderedDict[int, None] = OrderedDict()
        self._not_taken: set[int] = set()
        self._returned: set[tuple[object, ...]] = set()
        channel = self._channel = link.open_channel()
        link.soon(lambda: channel.add_on_return_callback(self._on_return))
        link.request(channel, channel.confirm_delivery, self._on_confirm)

    def publish(self, wave: Sequence[_Publication]) -> list[Outcome | Suspect]:
        link = self._link
        tags = range(self._last_tag + 1, self._last_tag + 1 + len(wave))
        self._last_tag += len(wave)
        with link.changed:
            self._unconfirmed = OrderedDict.fromkeys(tags)
            self._not_taken, self._returned = set(), set()
        link.soon(partial(_write, self._channel, wave))
        # The timeout runs from the last confirm, so a large wave on a slow line gets through.
        while (left := len(self._unconfirmed)) and not link.refusal(self._channel):
            link.expect(partial(self._has_news, left))
        with link.changed:
            closure = link.refusal(self._channel)
            link.forget(self._channel)
            self.usable = closure is None
            return [self._outcome(tag, item, closure) for tag, item in zip(tags, wave, strict=True)]

    def _has_news(self, left: int) -> bool:
        return len(self._unconfirmed) < left or self._link.refusal(self._channel) is not None

    def _outcome(
        self, tag: int, item: _Publication, closure: exceptions.ChannelClosedByBroker | None
    ) -> Outcome | Suspect:
        if closure and tag in self._unconfirmed:
            mendable = closure.reply_code in (ACCESS_REFUSED, NOT_FOUND)
            return Suspect(Outcome("later" if mendable else "undeliverable", closure.reply_text))
        if item.if_returned and (*item.destination, item.properties.message_id) in self._returned:
            return item.if_returned
        return NOT_TAKEN if tag in self._not_taken else CONFIRMED

    def _on_return(self, _: Channel, method: Any, properties: pika.BasicProperties, body: bytes) -> None:
        with self._link.changed:
            self._returned.add((method.exchange, method.routing_key, properties.message_id))

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        with self._link.changed:
            tags = [method.delivery_tag]
            if method.multiple:
                tags = list(takewhile(lambda tag: tag <= method.delivery_tag, self._unconfirmed))
            for tag in tags:
                self._unconfirmed.pop(tag, None)
            if isinstance(method, spec.Basic.Nack):
                self._not_taken.update(tags)
            self._link.changed.notify_all()
