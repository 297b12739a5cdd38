"""Brokers as wires between stores."""

from postroad.brokers.address import BrokerAddress
from postroad.brokers.protocol import (
    CONFIRMED,
    BrokerError,
    BrokerUnavailable,
    Consumer,
    Departure,
    Exchange,
    Interest,
    Outcome,
    Publisher,
    Queue,
    Received,
    Routes,
    Topic,
    Transport,
)
from postroad.core.errors import MissingExtra

__all__ = [
    "CONFIRMED",
    "BrokerAddress",
    "BrokerError",
    "BrokerUnavailable",
    "Consumer",
    "Departure",
    "Exchange",
    "Interest",
    "Outcome",
    "Publisher",
    "Queue",
    "Received",
    "Routes",
    "Topic",
    "Transport",
    "open_transport",
]


def open_transport(url: str, routes: Routes | None = None) -> Transport:
    """The transport for an amqp://, amqps://, kafka:// or kafkas:// URL. Connects to nothing yet."""
    address = BrokerAddress.parse(url)
    if address.family == "amqp":
        try:
            from postroad.brokers.rabbitmq import RabbitMQ
        except ModuleNotFoundError as error:
            raise MissingExtra("RabbitMQ", "rabbitmq") from error
        return RabbitMQ(address, routes or {})
    try:
        from postroad.brokers.kafka import Kafka
    except ModuleNotFoundError as error:
        raise MissingExtra("Kafka", "kafka") from error
    return Kafka(address, routes or {})
