"""Makes a service's queue so that a crash of the broker cannot leave it dead, or lose what it confirmed.

RabbitMQ saves the name of a new quorum queue's log on a timer, up to a second after the queue has begun
to confirm messages. After a crash in between, it starts an empty log that elects no leader. So nothing
is bound to a queue until it has settled, and one whose making was cut short is made again.

Two exchanges serve as marks: one while the queue is being made, and one once it may be bound.
"""

import hashlib
import time

from postroad.brokers.protocol import BrokerUnavailable
from postroad.brokers.rabbitmq.link import NOT_FOUND, RESOURCE_LOCKED, Link

ARGUMENTS = {
    "x-queue-type": "quorum",
    # Lost connections count as deliveries, and 4.x drops a message after 20. 3.x knows no -1.
    "x-delivery-limit": 2**31 - 1,
    # A week, for the store to come back. Before 3.12 the server's own 30 minutes apply.
    "x-consumer-timeout": 7 * 24 * 3600 * 1000,
}

_LOCK_PAUSE = 0.1


def name_for(purpose: str, queue: str) -> str:
    return f"postroad:{purpose}:{hashlib.sha256(queue.encode()).hexdigest()[:16]}"


def try_lock(link: Link, name: str) -> bool:
    """A lock is an exclusive queue, which the broker frees with its owner's connection."""
    return link.succeeds("queue_declare", name, exclusive=True, unless=RESOURCE_LOCKED)


def ensure(link: Link, queue: str) -> None:
    if _exists(link, name_for("settled", queue)):
        return
    lock, deadline = name_for("maker", queue), time.monotonic() + link.settings.timeout + link.settings.settle
    while not try_lock(link, lock):
        if time.monotonic() > deadline:
            raise BrokerUnavailable(f"another worker is still making {queue!r} on {link.address}")
        time.sleep(_LOCK_PAUSE)
    _make(link, queue)
    link.succeeds("queue_delete", lock)


def _make(link: Link, queue: str) -> None:
    unfinished, settled = name_for("unfinished", queue), name_for("settled", queue)
    if _exists(link, settled):
        return
    if _exists(link, unfinished):
        link.succeeds("queue_delete", queue)
    if not _has_queue(link, queue):
        link.succeeds("exchange_declare", unfinished, "fanout", durable=True)
        link.succeeds("queue_declare", queue, durable=True, arguments=ARGUMENTS)
        time.sleep(link.settings.settle)
        link.succeeds("exchange_delete", unfinished)
    # Its binding is its only one, so this mark goes when the queue does.
    link.succeeds("exchange_declare", settled, "fanout", durable=True, auto_delete=True, internal=True)
    link.succeeds("queue_bind", queue, settled)


def _has_queue(link: Link, queue: str) -> bool:
    return link.succeeds("queue_declare", queue, passive=True, unless=NOT_FOUND)


def _exists(link: Link, exchange: str) -> bool:
    return link.succeeds("exchange_declare", exchange, passive=True, unless=NOT_FOUND)
