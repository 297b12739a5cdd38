"""The messages that wait in brokers, where no subscription's counts show them."""

from collections.abc import Collection

import msgspec

from postroad.brokers.monitoring import INTERVAL, measure
from postroad.brokers.protocol import BrokerError, Transport
from postroad.stores.subscriptions.brokers import StoredBroker

_STALE_AFTER = 6 * INTERVAL


class BrokerBacklog(msgspec.Struct):
    """What a service has yet to receive from a broker.

    Attributes:
        bus: The service.
        broker: The broker's address.
        messages: How many wait, by queue or topic.
        age_seconds: How old the measurement is. Workers measure every five seconds.
        behind_seconds: For how long more than a hundred have been waiting.
    """

    bus: str
    broker: str
    messages: dict[str, int]
    age_seconds: float
    behind_seconds: float

    @property
    def total(self) -> int:
        """How many wait in all."""
        return sum(self.messages.values())

    @property
    def is_stale(self) -> bool:
        """Whether no worker has measured lately."""
        return self.age_seconds > _STALE_AFTER


def broker_backlogs(stored: list[StoredBroker], now: float, served: Collection[str]) -> list[BrokerBacklog]:
    """`served` are the buses with workers. Their stale figures are dropped: they have left that broker."""
    found = [
        BrokerBacklog(
            each.bus,
            each.name,
            each.backlogs,
            round(now - each.measured_at, 3),
            round(now - (each.behind_since or now), 3),
        )
        for each in stored
        if each.measured_at is not None
    ]
    return [each for each in found if not (each.is_stale and each.bus in served)]


def measure_now(transport: Transport, stored: list[StoredBroker], problems: list[str]) -> list[BrokerBacklog]:
    """For the services that have no worker to do it."""
    found = []
    for each in stored:
        try:
            if each.name == transport.name and (messages := measure(transport, each.reading)) is not None:
                found.append(BrokerBacklog(each.bus, each.name, dict(messages), 0.0, 0.0))
        except BrokerError as error:
            problems.append(f"{each.bus}: {error}")
    return found
