"""Postroad: a durable message bus with the Enterprise Integration Patterns built in."""

from postroad.bus import Bus
from postroad.core.envelope import Envelope
from postroad.core.errors import (
    DeclarationError,
    InvalidMessage,
    Overloaded,
    PostroadError,
    StoreError,
    StoreUnavailable,
)
from postroad.core.messages import command, document, event
from postroad.core.retry import Retry
from postroad.core.signals import Reject, RetryAfter, Wait
from postroad.core.turn import Context
from postroad.handlers import Handlers

__all__ = [
    "Bus",
    "Context",
    "DeclarationError",
    "Envelope",
    "Handlers",
    "InvalidMessage",
    "Overloaded",
    "PostroadError",
    "Reject",
    "Retry",
    "RetryAfter",
    "StoreError",
    "StoreUnavailable",
    "Wait",
    "command",
    "document",
    "event",
]
