"""The message that asks for a task to run, and the records of its runs.

A record's id is the call's id, a colon and more, so one query finds all that is known about a task.
"""

from datetime import datetime
from typing import Any

import msgspec

from postroad.core.messages.types import command, event


@command("django.task")
class Call(msgspec.Struct):
    task: str  # the function's dotted path
    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue: str
    priority: int
    run_after: datetime | None


@event("postroad.task.started")
class Started(msgspec.Struct):
    worker: str


@event("postroad.task.failed")
class Failed(msgspec.Struct):
    exception_class: str
    traceback: str


@event("postroad.task.succeeded")
class Succeeded(msgspec.Struct):
    """It repeats the call, which is pruned at once if it waited for longer than the retention."""

    call: Call
    enqueued_at: datetime
    value: str  # JSON as Python writes it, which may hold NaN
