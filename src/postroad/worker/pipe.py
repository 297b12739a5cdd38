"""What a supervisor and a worker tell each other through their pipe."""

from typing import NamedTuple

from postroad.core.runs.settlement import Settlement

GRACE = 20.0  # seconds that running handlers get to finish after SIGTERM
MAX_BYTES = 32 * 1024 * 1024  # of bodies in a worker's hand, past which it claims no large ones


class Limits(NamedTuple):
    """For each worker."""

    grace: float = GRACE
    max_connections: int | None = None  # unset, the worker works it out
    max_bytes: int = MAX_BYTES


class Orders(NamedTuple):
    """From the supervisor."""

    worker: int
    path: list[str]
    load: bytes  # a pickled function that imports the application
    limits: Limits


class Ready(NamedTuple):
    pass


class CannotStart(NamedTuple):
    error: str
    may_pass: bool


class TimedOut(NamedTuple):
    """The worker retires: it claims no more, and exits once its other runs have ended.

    This is to be settled once it has gone.
    """

    settlement: Settlement | None


class Sources(NamedTuple):
    are_idle: bool
    refusal: str | None = None  # why one of them never will be


class Leaving(NamedTuple):
    """The exit that follows is no message's fault."""
