"""Restarts a service whenever its source changes. This process never imports the application."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from importlib.util import cache_from_source
from pathlib import Path

from postroad.cli.logs import configure_logging
from postroad.cli.output import errors_as_one_line
from postroad.cli.service import Service
from postroad.supervisor.orphans import reap_orphans
from postroad.telemetry.logs import log
from postroad.worker.children import STOP_SIGNALS

_COMMAND = "from postroad.cli.reloading import serve; serve()"
_POLL_MILLISECONDS = 100
_STOP = signal.SIGUSR2  # After Ctrl-C, which the child gets too, SIGTERM would count as a second signal.


def run_with_reload(service: Service) -> None:
    import watchfiles

    configure_logging(service.load.json_logs, service.load.log_level)
    watchfiles.main.logger.disabled = True  # It would announce each change a second time.
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    child: _Child | None = None
    try:
        # The first start comes after the watch has begun, so that no save is missed.
        for changes in watchfiles.watch(
            os.getcwd(),
            watch_filter=watchfiles.PythonFilter(),
            stop_event=stop,
            rust_timeout=_POLL_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            paths = sorted({path for _, path in changes})
            if child and paths:
                log.info("%s has changed: reloading", os.path.relpath(paths[0]))
                child.stop()
            for path in paths:
                # Python tells a stale cache by size and whole seconds, and two saves can agree in both.
                Path(cache_from_source(path)).unlink(missing_ok=True)
            if paths or child is None:
                child = _Child(service)
            if child.has_just_failed():
                log.warning("the service has stopped: save a file to start it again")
            elif child.process.returncode == 0 and not service.until_idle:
                return  # The user has quit the debugger, or pressed Ctrl-C.
            reap_orphans([child.process.pid])
    finally:
        if child:
            child.stop()


class _Child:
    def __init__(self, service: Service) -> None:
        theirs, self._lifeline = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND, str(theirs)], pass_fds=[theirs]
        )
        os.close(theirs)
        os.write(self._lifeline, pickle.dumps((sys.path, service)))

    def has_just_failed(self) -> bool:
        return self.process.returncode is None and bool(self.process.poll())

    def stop(self) -> None:
        os.close(self._lifeline)
        self.process.wait()


def serve() -> None:
    """The child stops when its pipe closes, which happens even if the parent is killed."""
    lifeline = open(int(sys.argv[1]), "rb")  # noqa: SIM115
    sys.path[:], service = pickle.load(lifeline)

    def stop_at_close() -> None:
        os.read(lifeline.fileno(), 1)
        os.kill(os.getpid(), _STOP)

    threading.Thread(target=stop_at_close, daemon=True).start()
    with errors_as_one_line():
        service.run(_STOP)
