"""A service's queue, read by one worker at a time while the others stand by."""

import math
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import pika
from pika.channel import Channel

from postroad.brokers import wire
from postroad.brokers.protocol import BrokerUnavailable, Interest, Received
from postroad.brokers.rabbitmq.connection import UnreadableProperties
from postroad.brokers.rabbitmq.link import Link, Refused
from postroad.brokers.rabbitmq.settings import Settings
from postroad.brokers.rabbitmq.standby import Standby
from postroad.brokers.rabbitmq.topology import Topology, channel_to, queue_of
from postroad.core.messages.outgoing import REPLY_TO

BOOKKEEPING = ("x-delivery-count", "x-acquired-count")  # headers that differ at each delivery
STANDBY_SECONDS = 0.25

# The channel, which is known ahead only for a foreign queue, and pika's method, properties and body.
_Delivery: TypeAlias = tuple[str | None, Any, pika.BasicProperties, bytes]


class RabbitConsumer:
    def __init__(
        self, settings: Settings, topology: Topology, service: str, interests: Sequence[Interest]
    ) -> None:
        self._topology = topology
        self._interests = interests
        self._deliveries: deque[_Delivery] = deque()
        self._last_tag: int | None = None
        self._foreign_channels = topology.foreign_queues(interests)
        self._next_look = 0.0
        link = self._link = Link(settings)
        try:
            topology.declare(link, service, interests)
            channel = self._channel = link.open_channel()
            link.soon(lambda: channel.add_on_cancel_callback(self._on_cancelled))
            link.request(channel, channel.basic_qos, prefetch_count=settings.prefetch)
            self._standing_by = {
                queue_of(service): Standby(link, queue_of(service)),
                **{queue: Standby(link, queue, settings.timeout) for queue in self._foreign_channels},
            }
            self._queues = list(self._standing_by)
            self._take_turns()
        except BaseException:
            link.close()
            raise

    def receive(self, limit: int, timeout: float) -> list[Received]:
        deadline = time.monotonic() + timeout
        while True:
            self._take_turns()
            spell = min(deadline, self._next_look) - time.monotonic()
            self._link.wait(lambda: self._deliveries or self._link.refusal(self._channel), spell)
            self._check()
            if self._deliveries or time.monotonic() >= deadline:
                break
        batch = [self._deliveries.popleft() for _ in range(min(limit, len(self._deliveries)))]
        if batch:
            self._last_tag = batch[-1][1].delivery_tag
        return [wire.read(self._arrival(delivery)) for delivery in batch]

    def acknowledge(self) -> None:
        self._check()
        if self._last_tag is not None:
            self._link.soon(partial(self._channel.basic_ack, self._last_tag, multiple=True))
            self._last_tag = None

    def is_drained(self) -> bool:
        self._check()
        channel = self._channel
        try:
            states = [self._link.request(channel, channel.queue_declare, name, True) for name in self._queues]
        except Refused as refusal:
            raise BrokerUnavailable(str(refusal)) from None
        return not self._deliveries and not any(state.method.message_count for state in states)

    def close(self) -> None:
        self._link.close()

    def _check(self) -> None:
        self._link.check()
        if closure := self._link.refusal(self._channel):
            raise BrokerUnavailable(f"{self._link.address} ended the consumer: {closure.reply_text}")

    def _take_turns(self) -> None:
        if time.monotonic() < self._next_look:
            return
        for queue, standby in list(self._standing_by.items()):
            if standby.has_turn():
                del self._standing_by[queue]
                on_message = partial(self._on_message, self._foreign_channels.get(queue))
                channel = self._channel
                self._link.request(channel, channel.basic_consume, queue, on_message, consumer_tag=queue)
        self._next_look = time.monotonic() + STANDBY_SECONDS if self._standing_by else math.inf

    def _on_message(self, name: str | None, _: Channel, method: Any, properties: Any, body: bytes) -> None:
        self._deliveries.append((name, method, properties, body))
        if len(self._deliveries) == 1:  # `receive` waits only while there is none
            with self._link.changed:
                self._link.changed.notify()

    def _on_cancelled(self, frame: Any) -> None:
        queue = frame.method.consumer_tag
        self._link.fail(BrokerUnavailable(f"{self._link.address} ended the consumer: is {queue!r} deleted?"))

    def _arrival(self, delivery: _Delivery) -> wire.Arrival:
        channel, method, properties, body = delivery
        headers = properties.headers or {}
        for name in BOOKKEEPING:
            headers.pop(name, None)
        problem = None
        if isinstance(properties, UnreadableProperties):
            problem = f"the message's properties cannot be read: {properties.why}"
            headers = {"amqp-header-frame": properties.header_frame}
        reply_to = properties.reply_to
        if reply_to and isinstance(reply_to, str):
            reply_to = channel_to(reply_to)
        return wire.Arrival(
            channel=channel
            or self._topology.channel_of(method.exchange, method.routing_key, self._interests),
            body=body,
            headers=headers,
            native={
                "id": properties.message_id,
                "source": properties.app_id,
                "type": properties.type,
                "datacontenttype": properties.content_type,
                "contentencoding": properties.content_encoding,
                "correlationid": properties.correlation_id,
                REPLY_TO: reply_to,
            },
            source="/rabbitmq",
            redelivered=method.redelivered,
            problem=problem,
        )
