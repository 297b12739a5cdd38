"""A real `postroad run`, and a way to kill its workers at the worst moment."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from postroad import PostroadError
from postroad.operations import NoStore, Operations
from postroad.operations.reports.overview import Worker

# The service's standard input closes when the demo exits, even by SIGKILL. The service then kills its own
# process group, so that no worker is left behind.
_RUN_UNTIL_STDIN_CLOSES = """
import os, runpy, signal, threading
threading.Thread(target=lambda: (os.read(0, 1), os.killpg(0, signal.SIGKILL)), daemon=True).start()
runpy.run_module("postroad", run_name="__main__")
"""


class Service:
    def __init__(self, target: str, store: str, workers: int, log: Path) -> None:
        self.size = workers
        self.operations = Operations(store, operator="demo")
        self._log = log
        arguments = ["run", target, f"--workers={workers}", "--json"]
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RUN_UNTIL_STDIN_CLOSES, *arguments],
                cwd=log.parent,
                # A killed worker may leave a temporary file, which then goes with the demo's own folder.
                env=os.environ | {"POSTROAD_STORE": store, "TMPDIR": str(log.parent)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so Ctrl-C reaches only the demo, which has an audit to finish
            )

    def workers(self) -> list[Worker]:
        if self._process.poll() is not None:
            raise PostroadError(f"{self._log.stem} has stopped: {self._last_log_message()}")
        try:
            return [worker for worker in self.operations.overview.workers() if self._owns(worker.pid)]
        except NoStore:
            return []

    def why_not_ready(self, has_broker: bool) -> str | None:
        workers = self.workers()
        if len(workers) < self.size:
            return f"waiting for the workers of {self._log.stem}"
        sources = [source for worker in workers for source in worker.sources]
        if has_broker and not any(source.name.startswith("intake") for source in sources):
            return "waiting for the broker"
        return next(filter(None, (source.problem for source in sources)), None)

    def kill_if_busy(self, worker: Worker) -> int:
        """Kill the worker if it has claimed messages, and return how many. SIGSTOP keeps the count exact."""
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGSTOP)
            held = 0
            try:
                held = sum(each.running for each in self.workers() if each.id == worker.id)
            finally:
                os.kill(worker.pid, signal.SIGKILL if held else signal.SIGCONT)
            return held
        return 0

    def close(self) -> None:
        """Kill the service. The audit is over, so a graceful shutdown would gain nothing."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self.operations.close()

    def _owns(self, pid: int) -> bool:
        with suppress(ProcessLookupError):
            return os.getpgid(pid) == self._process.pid
        return False

    def _last_log_message(self) -> str:
        last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        with suppress(ValueError, TypeError, KeyError):
            return str(json.loads(last)["message"])
        return last.removeprefix("postroad: ")
