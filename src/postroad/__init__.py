"""Postroad: a durable message bus with the Enterprise Integration Patterns built in."""

from postroad.brokers.protocol import Exchange, Queue, Topic
from postroad.bus import Bus
from postroad.core.alerts import DeadLettered
from postroad.core.context import Context
from postroad.core.envelope import Envelope, Tombstone
from postroad.core.errors import (
    DeclarationError,
    InvalidMessage,
    Overloaded,
    PostroadError,
    StoreError,
    StoreUnavailable,
)
from postroad.core.messages import command, document, event
from postroad.core.replies import Fault, RequestFailed, RequestTimeout
from postroad.core.retry import Retry
from postroad.core.signals import Reject, RetryAfter, Snooze, Wait
from postroad.handlers import Handlers
from postroad.patterns.aggregator import Group
from postroad.patterns.process_manager import Process, step
from postroad.patterns.scatter_gather import Answers

__all__ = [
    "Answers",
    "Bus",
    "Context",
    "DeadLettered",
    "DeclarationError",
    "Envelope",
    "Exchange",
    "Fault",
    "Group",
    "Handlers",
    "InvalidMessage",
    "Overloaded",
    "PostroadError",
    "Process",
    "Queue",
    "Reject",
    "RequestFailed",
    "RequestTimeout",
    "Retry",
    "RetryAfter",
    "Snooze",
    "StoreError",
    "StoreUnavailable",
    "Tombstone",
    "Topic",
    "Wait",
    "command",
    "document",
    "event",
    "step",
]
