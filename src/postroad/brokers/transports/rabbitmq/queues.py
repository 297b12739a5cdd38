"""Creates a service's queue so that a broker crash cannot leave it unusable or lose confirmed messages.

RabbitMQ saves the name of a new quorum queue's log on a timer, up to a second after the queue has begun
to confirm messages. After a crash in between, it starts an empty log that elects no leader. So nothing
is bound to a queue until it has settled, and a queue whose creation was interrupted is created again.

Two exchanges serve as markers: one exists while the queue is being created, and one once it may be bound.
"""

import hashlib
import math
import time

from postroad.brokers.protocol import BrokerUnavailable
from postroad.brokers.transports.rabbitmq.client import NOT_FOUND, RESOURCE_LOCKED, Client

ARGUMENTS = {
    "x-queue-type": "quorum",
    # Lost connections count as deliveries, and 4.x drops a message after 20. 3.x has no -1 for unlimited.
    "x-delivery-limit": 2**31 - 1,
    # Intake holds a batch while the store is down, so allow a week. Before 3.12 it is always 30 minutes.
    "x-consumer-timeout": 7 * 24 * 3600 * 1000,
}

_POLL_SECONDS = 0.1


def name_for(purpose: str, queue: str) -> str:
    return f"postroad:{purpose}:{hashlib.sha256(queue.encode()).hexdigest()[:16]}"


def try_lock(client: Client, name: str) -> bool:
    """A lock is an exclusive queue, which the broker frees with its owner's connection."""
    return client.try_request("queue_declare", name, exclusive=True, unless=RESOURCE_LOCKED)


def ensure(client: Client, queue: str) -> None:
    if _exists(client, name_for("settled", queue)):
        return
    # The lock's owner counts polls as well, so a slow broker lengthens both waits alike.
    lock, polls = name_for("maker", queue), _polls_in(client.settings.timeout + client.settings.settle)
    while not try_lock(client, lock):
        if (polls := polls - 1) < 0:
            raise BrokerUnavailable(f"another worker is still creating {queue!r} on {client.address}")
        time.sleep(_POLL_SECONDS)
    _create(client, queue)
    client.try_request("queue_delete", lock)


def _create(client: Client, queue: str) -> None:
    unfinished, settled = name_for("unfinished", queue), name_for("settled", queue)
    if _exists(client, settled):
        return
    if _exists(client, unfinished):
        client.try_request("queue_delete", queue)
    if not _has_queue(client, queue):
        client.try_request("exchange_declare", unfinished, "fanout", durable=True)
        client.try_request("queue_declare", queue, durable=True, arguments=ARGUMENTS)
        _settle(client, queue)
        client.try_request("exchange_delete", unfinished)
    # This marker has no other binding, so the broker deletes it along with the queue.
    client.try_request("exchange_declare", settled, "fanout", durable=True, auto_delete=True, internal=True)
    client.try_request("queue_bind", queue, settled)


def _settle(client: Client, queue: str) -> None:
    """The broker's timer stands still while the broker does, so only the time in which it answers counts."""
    for _ in range(_polls_in(client.settings.settle)):
        time.sleep(_POLL_SECONDS)
        if not _has_queue(client, queue):
            raise BrokerUnavailable(f"{queue!r} was deleted on {client.address} while it was being created")


def _polls_in(seconds: float) -> int:
    return math.ceil(seconds / _POLL_SECONDS)


def _has_queue(client: Client, queue: str) -> bool:
    return client.try_request("queue_declare", queue, passive=True, unless=NOT_FOUND)


def _exists(client: Client, exchange: str) -> bool:
    return client.try_request("exchange_declare", exchange, passive=True, unless=NOT_FOUND)
