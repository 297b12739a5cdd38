"""A worker in a process of its own."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe

from postroad.supervisor.worker_handle import WorkerHandle
from postroad.worker.application import Application
from postroad.worker.pipe import Limits, StartWorker

_COMMAND = "from postroad.worker.process import main; main()"


class WorkerProcess(WorkerHandle):
    """`load` is pickled, and called in the new process."""

    def __init__(self, load: Callable[[], Application], limits: Limits) -> None:
        ours, theirs = Pipe()
        super().__init__(ours)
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
            self.pipe.send(StartWorker(self.id, sys.path, pickle.dumps(load), limits))

    def _poll(self) -> None:
        pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if pid and os.WIFSTOPPED(status):
            self.frozen_since = time.monotonic()
        elif pid and os.WIFCONTINUED(status):
            self.frozen_since = None
        elif pid:
            self.exit_code = self._process.returncode = os.waitstatus_to_exitcode(status)

    def stop(self) -> None:
        self._send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self._send_signal(signal.SIGKILL)

    def _send_signal(self, number: int) -> None:
        if self.exit_code is None:
            os.kill(self.pid, number)
