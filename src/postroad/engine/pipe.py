"""What a supervisor and a worker tell each other through their pipe."""

from typing import NamedTuple

from postroad.core.settlement import Settlement


class Orders(NamedTuple):
    """From the supervisor."""

    worker: int
    path: list[str]
    load: bytes  # a pickled function that imports the application
    grace: float


class Ready(NamedTuple):
    pass


class CannotStart(NamedTuple):
    error: str
    may_pass: bool


class TimedOut(NamedTuple):
    """The worker is on its way out, and this is to be settled once it has gone."""

    settlement: Settlement


class Sources(NamedTuple):
    are_idle: bool
    refusal: str | None = None  # why one of them never will be


class Leaving(NamedTuple):
    """The exit that follows is no message's fault."""
