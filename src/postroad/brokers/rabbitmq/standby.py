"""One worker at a time reads a queue, and starts only when the last one's messages are back in it.

RabbitMQ's single active consumer does not give that: a quorum queue activates the next consumer
before it takes back what the last one held, and so delivers newer messages first.
"""

import math
import time

from postroad.brokers.protocol import BrokerUnavailable
from postroad.brokers.rabbitmq.link import NOT_FOUND, Link, Refused
from postroad.brokers.rabbitmq.queues import name_for, try_lock


class Standby:
    """A worker that waits for its turn at a queue."""

    def __init__(self, link: Link, queue: str, patience: float = math.inf) -> None:
        """With `patience`, consumers that stay that long without the lock are another system's."""
        self._link = link
        self._queue = queue
        self._patience = patience
        self._patient_until = time.monotonic() + patience
        self._channel = link.open_channel()
        self._locked = False

    def has_turn(self) -> bool:
        # Looking first spares the broker's log a refused lock at every try.
        if not self._locked and self._is_vacant():
            self._locked = try_lock(self._link, name_for("lock", self._queue))
            self._patient_until = time.monotonic() + self._patience
        # The lock may be freed a moment before its owner's messages are.
        return self._locked and self._is_vacant()

    def _is_vacant(self) -> bool:
        """A consumer counts until the queue has its messages back."""
        try:
            state = self._link.request(self._channel, self._channel.queue_declare, self._queue, passive=True)
        except Refused as refusal:
            raise BrokerUnavailable(str(refusal)) if refusal.code == NOT_FOUND else refusal from None
        return state.method.consumer_count == 0 or time.monotonic() > self._patient_until
