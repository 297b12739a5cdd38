"""Consumes a service's queue. One worker at a time is active, and the others are on standby."""

import math
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import pika
from pika.channel import Channel

from postroad.brokers import wire
from postroad.brokers.protocol import BrokerUnavailable, Interest, Received, Routes
from postroad.brokers.transports.rabbitmq.client import Client, Refused
from postroad.brokers.transports.rabbitmq.connection import disable_cancel
from postroad.brokers.transports.rabbitmq.deliveries import received_from
from postroad.brokers.transports.rabbitmq.settings import Settings
from postroad.brokers.transports.rabbitmq.standby import Standby
from postroad.brokers.transports.rabbitmq.topology import Topology, queue_of

STANDBY_SECONDS = 0.25  # How often a worker on standby checks whether it can take over.
BINDING_SECONDS = 3  # How often the bindings to other systems' exchanges are renewed.

# Postroad's channel, which only another system's queue determines, and pika's method, properties and body.
_Delivery: TypeAlias = tuple[str | None, Any, pika.BasicProperties, bytes]


class RabbitConsumer:
    def __init__(
        self, settings: Settings, routes: Routes, service: str, interests: Sequence[Interest]
    ) -> None:
        topology = self._topology = Topology(routes)
        self._service, self._interests = service, interests
        self._next_binding = time.monotonic() + BINDING_SECONDS
        self._deliveries: deque[_Delivery] = deque()
        self._last_tag: int | None = None
        self._foreign_channels = topology.foreign_queues(interests)
        self._next_standby_check = 0.0
        client = self._client = Client(settings)
        try:
            topology.declare(client, service, interests)
            channel = self._channel = client.open_channel()
            disable_cancel(channel)
            client.schedule(lambda: channel.add_on_cancel_callback(self._on_cancelled))
            client.request(channel, channel.basic_qos, prefetch_count=settings.prefetch)
            self._standing_by = {
                queue_of(service): Standby(client, queue_of(service)),
                **{queue: Standby(client, queue, settings.timeout) for queue in self._foreign_channels},
            }
            self._queues = list(self._standing_by)
            self._try_takeover()
        except BaseException:
            client.close()
            raise

    def receive(self, limit: int, timeout: float) -> list[Received]:
        if time.monotonic() >= self._next_binding:
            self._topology.bind_again(self._client, self._service, self._interests)
            self._next_binding = time.monotonic() + BINDING_SECONDS
        deadline = time.monotonic() + timeout
        while True:
            self._try_takeover()
            seconds = min(deadline, self._next_standby_check) - time.monotonic()
            self._client.wait(lambda: self._deliveries or self._client.refusal(self._channel), seconds)
            self._check()
            if self._deliveries or time.monotonic() >= deadline:
                break
        batch = [self._deliveries.popleft() for _ in range(min(limit, len(self._deliveries)))]
        if batch:
            self._last_tag = batch[-1][1].delivery_tag
        return list(map(self._read, batch))

    def acknowledge(self) -> None:
        self._check()
        if self._last_tag is not None:
            self._client.schedule(partial(self._channel.basic_ack, self._last_tag, multiple=True))
            self._last_tag = None

    def is_drained(self) -> bool:
        self._check()
        channel = self._channel
        try:
            states = [
                self._client.request(channel, channel.queue_declare, name, True) for name in self._queues
            ]
        except Refused as refusal:
            raise BrokerUnavailable(str(refusal)) from None
        return not self._deliveries and not any(state.method.message_count for state in states)

    def close(self) -> None:
        self._client.close()

    def _check(self) -> None:
        self._client.check()
        if closure := self._client.refusal(self._channel):
            raise BrokerUnavailable(f"{self._client.address} ended the consumer: {closure.reply_text}")

    def _try_takeover(self) -> None:
        if time.monotonic() < self._next_standby_check:
            return
        for queue, standby in list(self._standing_by.items()):
            if standby.can_take_over():
                del self._standing_by[queue]
                on_message = partial(self._on_message, self._foreign_channels.get(queue))
                channel = self._channel
                self._client.request(channel, channel.basic_consume, queue, on_message, consumer_tag=queue)
        self._next_standby_check = time.monotonic() + STANDBY_SECONDS if self._standing_by else math.inf

    def _on_message(self, name: str | None, _: Channel, method: Any, properties: Any, body: bytes) -> None:
        self._deliveries.append((name, method, properties, body))
        if len(self._deliveries) == 1:  # `receive` waits only while there are no deliveries.
            with self._client.changed:
                self._client.changed.notify()

    def _on_cancelled(self, frame: Any) -> None:
        queue = frame.method.consumer_tag
        self._client.fail(
            BrokerUnavailable(f"{self._client.address} ended the consumer: is {queue!r} deleted?")
        )

    def _read(self, delivery: _Delivery) -> Received:
        channel, method, properties, body = delivery
        name = channel or self._topology.channel_of(method.exchange, method.routing_key, self._interests)
        received = received_from(name, method, properties, body)
        if channel is None and not method.exchange and (request := properties.correlation_id):
            # It was sent straight to the service's queue.
            return received._replace(answers=wire.as_name(request))
        return received
