"""A worker process as its supervisor sees it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe

from postroad.core.messages.ids import new_worker_id
from postroad.core.runs.settlement import Settlement
from postroad.worker.pipe import CannotStart, Exiting, Limits, Ready, SourceStatus, StartWorker, TimedOut

_COMMAND = "from postroad.worker.process import main; main()"


class WorkerProcess:
    def __init__(self, load: bytes, limits: Limits) -> None:
        self.id = new_worker_id()
        self.is_ready = False
        self.is_exiting = False
        self.sources_are_idle = False
        self.refusal: str | None = None
        self.cannot_start: CannotStart | None = None
        self.timeouts: list[Settlement] = []
        self.is_retiring = False
        self.frozen_since: float | None = None
        self.exit_code: int | None = None
        self.pipe, theirs = Pipe()
        # These are blocked until the worker has handlers that take them as a request to stop.
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
        try:
            command = [sys.executable, "-P", "-c", _COMMAND, str(theirs.fileno())]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
            theirs.close()
        self.pid = self._process.pid
        with suppress(OSError):
            self.pipe.send(StartWorker(self.id, sys.path, load, limits))

    def update(self) -> None:
        """Learn whether the process was stopped, continued or has exited, and read its messages."""
        pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if pid and os.WIFSTOPPED(status):
            self.frozen_since = time.monotonic()
        elif pid and os.WIFCONTINUED(status):
            self.frozen_since = None
        elif pid:
            self.exit_code = self._process.returncode = os.waitstatus_to_exitcode(status)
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

    def send_signal(self, number: int) -> None:
        if self.exit_code is None:
            os.kill(self.pid, number)

    @property
    def crash(self) -> str | None:
        """How it ended, if that was not on purpose."""
        if self.is_exiting or self.exit_code is None:
            return None
        if self.exit_code < 0:
            return f"the worker was ended by signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"
        return f"the worker exited with code {self.exit_code}"
