"""A worker as its supervisor sees it, be it a process or a thread."""

import signal
from abc import ABC, abstractmethod
from multiprocessing.connection import Connection

from postroad.core.messages.ids import new_worker_id
from postroad.core.runs.settlement import Settlement
from postroad.worker.pipe import CannotStart, Exiting, Ready, SourceStatus, TimedOut


class WorkerHandle(ABC):
    pid: int

    def __init__(self, pipe: Connection) -> None:
        self.id = new_worker_id()
        self.pipe = pipe
        self.is_ready = False
        self.is_exiting = False
        self.sources_are_idle = False
        self.refusal: str | None = None
        self.cannot_start: CannotStart | None = None
        self.timeouts: list[Settlement] = []
        self.is_retiring = False
        self.frozen_since: float | None = None
        self.exit_code: int | None = None

    @abstractmethod
    def stop(self) -> None:
        """Ask it to finish its handlers and exit."""

    @abstractmethod
    def kill(self) -> None:
        """End it at once, if that is possible."""

    @abstractmethod
    def _poll(self) -> None:
        """Set `exit_code` and `frozen_since`."""

    def update(self) -> None:
        """Learn whether it was stopped, continued or has exited, and read its messages."""
        self._poll()
        try:
            while not self.pipe.closed and self.pipe.poll():
                self._handle(self.pipe.recv())
        except (EOFError, OSError):
            self.pipe.close()

    def _handle(self, message: object) -> None:
        if isinstance(message, Ready):
            self.is_ready = True
        elif isinstance(message, SourceStatus):
            self.sources_are_idle, self.refusal = message
        elif isinstance(message, Exiting):
            self.is_exiting = True
        elif isinstance(message, CannotStart):
            self.cannot_start = message
        elif isinstance(message, TimedOut):
            self.is_retiring = True
            if message.settlement:  # there is none if it was an after-commit hook that overran
                self.timeouts.append(message.settlement)

    @property
    def crash(self) -> str | None:
        """How it ended, if that was not on purpose."""
        if self.is_exiting or self.exit_code is None:
            return None
        if self.exit_code < 0:
            return f"the worker was ended by signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"
        return f"the worker exited with code {self.exit_code}"
