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
from postroad.core.handlers.options import CommonOptions, HandlerOptions, WaitingOptions
from postroad.core.handlers.retry import Retry
from postroad.core.messages.alerts import DeadLettered
from postroad.core.messages.envelope import Envelope, Tombstone
from postroad.core.messages.outgoing import SendOptions
from postroad.core.messages.raw import Raw
from postroad.core.messages.replies import Fault, RequestFailed, RequestTimeout
from postroad.core.messages.types import MessageOptions, command, document, event
from postroad.core.runs.context import Context
from postroad.core.runs.signals import Reject, RetryAfter, Snooze, Wait
from postroad.handlers import Handlers
from postroad.patterns.aggregator import Group
from postroad.patterns.normalizer import Normalizer
from postroad.patterns.process_manager import Process, step
from postroad.patterns.scatter_gather import Answers
from postroad.patterns.schedule import Tick
from postroad.patterns.workflows.flow import Workflow
from postroad.sending.watching import Update
from postroad.supervisor.embedded import Running

__all__ = [
    "Answers",
    "Bus",
    "CommonOptions",
    "Context",
    "DeadLettered",
    "DeclarationError",
    "Envelope",
    "Exchange",
    "Fault",
    "Group",
    "HandlerOptions",
    "Handlers",
    "InvalidMessage",
    "MessageOptions",
    "Normalizer",
    "Overloaded",
    "PostroadError",
    "Process",
    "Queue",
    "Raw",
    "Reject",
    "RequestFailed",
    "RequestTimeout",
    "Retry",
    "RetryAfter",
    "Running",
    "SendOptions",
    "Snooze",
    "StoreError",
    "StoreUnavailable",
    "Tick",
    "Tombstone",
    "Topic",
    "Update",
    "Wait",
    "WaitingOptions",
    "Workflow",
    "command",
    "document",
    "event",
    "step",
]
