"""Postroad: a durable message bus with the Enterprise Integration Patterns built in."""

from postroad.brokers.protocol import Exchange, Queue, Topic
from postroad.bus import Bus
from postroad.core.errors import (
    DeclarationError,
    InvalidMessage,
    Overloaded,
    PostroadError,
    StoreError,
    StoreUnavailable,
)
from postroad.core.handlers.retry import Retry
from postroad.core.messages.alerts import DeadLettered
from postroad.core.messages.envelope import Envelope, Tombstone
from postroad.core.messages.replies import Fault, RequestFailed, RequestTimeout
from postroad.core.messages.types import command, document, event
from postroad.core.runs.context import Context
from postroad.core.runs.signals import Reject, RetryAfter, Snooze, Wait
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
