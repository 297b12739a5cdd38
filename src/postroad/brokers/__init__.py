"""Exchanges messages with other services through brokers.

A `Transport` adapts one kind of broker. The relay publishes messages from the store through it, and
intake stores the messages that it receives. Handlers only ever read from the store.
"""

from postroad.brokers.protocol import (
    BEHIND,
    CONFIRMED,
    Backlog,
    BrokerError,
    BrokerUnavailable,
    Consumer,
    Departure,
    Exchange,
    History,
    Interest,
    Monitor,
    Outcome,
    Publisher,
    Queue,
    Received,
    Routes,
    Shard,
    Topic,
    Transport,
)
from postroad.brokers.transports.address import BrokerAddress
from postroad.brokers.transports.registry import open_transport

__all__ = [
    "BEHIND",
    "CONFIRMED",
    "Backlog",
    "BrokerAddress",
    "BrokerError",
    "BrokerUnavailable",
    "Consumer",
    "Departure",
    "Exchange",
    "History",
    "Interest",
    "Monitor",
    "Outcome",
    "Publisher",
    "Queue",
    "Received",
    "Routes",
    "Shard",
    "Topic",
    "Transport",
    "open_transport",
]
