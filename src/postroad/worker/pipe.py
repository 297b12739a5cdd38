"""What a supervisor and a worker tell each other through their pipe."""

import sys
from typing import NamedTuple

from postroad.core.runs.settlement import Settlement

GRACE = 20.0  # seconds that running handlers get to finish after SIGTERM
MAX_BYTES = 32 * 1024 * 1024  # of claimed bodies in a worker, past which it claims only small ones


class Limits(NamedTuple):
    """For each worker."""

    grace: float = GRACE
    max_connections: int | None = None  # unset, the worker works it out
    max_bytes: int = MAX_BYTES
    max_runs: int = sys.maxsize  # at the same time, over all subscriptions
    has_timeouts: bool = True


class StartWorker(NamedTuple):
    """The only message from the supervisor. All the others come from the worker."""

    worker: int
    path: list[str]
    load: bytes  # a pickled function that imports the application
    limits: Limits


class Ready(NamedTuple):
    pass


class CannotStart(NamedTuple):
    error: str
    is_transient: bool


class TimedOut(NamedTuple):
    """The worker retires: it claims no more, and exits once its other runs have ended.

    The supervisor commits the settlement after that, when the handler can no longer be running.
    """

    settlement: Settlement | None


class SourceStatus(NamedTuple):
    are_idle: bool
    refusal: str | None = None  # why one of them never will be


class Exiting(NamedTuple):
    """The exit that follows is on purpose, so it counts as no message's crash."""
