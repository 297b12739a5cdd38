"""Lets one worker at a time consume a queue, and only after the previous worker's messages are requeued.

RabbitMQ's single active consumer does not guarantee that. A quorum queue activates the next consumer
before it requeues what the previous one held, and so delivers newer messages first.
"""

import math
import time

from postroad.brokers.protocol import BrokerUnavailable
from postroad.brokers.transports.rabbitmq.client import NOT_FOUND, Client, Refused
from postroad.brokers.transports.rabbitmq.queues import name_for, try_lock


class Standby:
    """A worker that is waiting to become a queue's active consumer."""

    def __init__(self, client: Client, queue: str, timeout: float = math.inf) -> None:
        """A consumer that stays for `timeout` seconds without the lock is taken to be another system's."""
        self._client = client
        self._queue = queue
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._channel = client.open_channel()
        self._locked = False

    def can_take_over(self) -> bool:
        # Check before locking, because the broker logs an error for every refused lock.
        if not self._locked and self._is_vacant():
            self._locked = try_lock(self._client, name_for("lock", self._queue))
            self._deadline = time.monotonic() + self._timeout
        # The lock may be freed a moment before its owner's messages are requeued.
        return self._locked and self._is_vacant()

    def _is_vacant(self) -> bool:
        """The broker counts a consumer until its messages have been requeued."""
        try:
            state = self._client.request(
                self._channel, self._channel.queue_declare, self._queue, passive=True
            )
        except Refused as refusal:
            raise BrokerUnavailable(str(refusal)) if refusal.code == NOT_FOUND else refusal from None
        return state.method.consumer_count == 0 or time.monotonic() > self._deadline
