"""One `postroad run`, with its own clock and proxy, restarted as a service manager would restart it."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from servers import Proxy

from torture import CHECKOUT

# All are in seconds.
_RESTART_DELAY, _READY_TIMEOUT, _TERMINATION_GRACE = 1.5, 40, 30


def _has_ended(child: int) -> bool:
    """The process is not reaped here, so its id cannot be reused before its group is killed."""
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # another thread is starting it again
        return True


def children(parent: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, its_parent = stat.read_text().rpartition(")")[2].split()[:2]
            if int(its_parent) == parent and state != "Z":
                found.append(int(stat.parent.name))
    return sorted(found)


def launch(module: str, *arguments: object, env: dict[str, str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=CHECKOUT,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


class Service:
    def __init__(self, bus: str, workers: int, env: dict[str, str], log: Path, proxy: Proxy | None) -> None:
        self.name = log.stem
        self.bus = bus
        self.proxy = proxy
        self.lock = threading.Lock()  # held by a fault that signals its processes
        self.log = log
        self._workers = workers
        self._env = env | {"TORTURE_RUNS": str(log.with_suffix(".runs"))}
        self._start()

    def _start(self) -> None:
        arguments = ["run", f"torture.app.{self.bus}:bus", "--workers", self._workers]
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        self._process = launch("postroad", *arguments, env=self._env, log=self.log)
        self._started_at = time.monotonic()
        self.pid = self._process.pid

    @property
    def has_ended(self) -> bool:
        return _has_ended(self.pid)

    @property
    def has_been_ready(self) -> bool:
        return (
            len(re.findall(rb"worker \d+ is ready", self.log.read_bytes()[self._log_start :]))
            >= self._workers
        )

    def deploy(self, release: int) -> None:
        """Start another release beside this one, and stop this one once that is ready, as Kubernetes does."""
        old, deadline = self._process, time.monotonic() + _READY_TIMEOUT
        self._env["TORTURE_RELEASE"] = str(release)
        self._start()
        try:
            while not (self.has_been_ready or self.has_ended or time.monotonic() > deadline):
                time.sleep(0.1)
            os.kill(old.pid, signal.SIGTERM)
            deadline = time.monotonic() + _TERMINATION_GRACE
            while not (_has_ended(old.pid) or time.monotonic() > deadline):
                time.sleep(0.1)
        finally:
            os.killpg(old.pid, signal.SIGKILL)
            old.wait()

    def restart_if_ended(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if self.has_ended and time.monotonic() > self._started_at + _RESTART_DELAY:
                    self.close()
                    self._start()
            finally:
                self.lock.release()

    def workers(self) -> list[int]:
        return children(self.pid)

    def signal_all(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        self.signal_all(signal.SIGKILL)
        self._process.wait()
