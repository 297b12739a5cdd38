"""What a debugger needs of a worker."""

import os
import sys
from collections.abc import Callable

from postroad.core.runs.signals import Snooze
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.telemetry.logs import log
from postroad.worker.middleware_protocol import Middleware, Step

_TIME_TO_STOP = 1.0  # seconds


def ignore_breakpoints() -> None:
    """A worker process has no terminal, so pdb would quit at once, and that would fail the message."""

    def warn(*_: object, **__: object) -> None:
        caller = sys._getframe(1)
        place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
        log.warning("breakpoint() at %s is ignored: use `postroad run --inline` to get a prompt", place)

    if not os.environ.get("PYTHONBREAKPOINT"):  # It may name a remote debugger.
        sys.breakpointhook = warn


class StopOnQuit(Middleware):
    """Quitting the debugger stops the service, and costs no message an attempt."""

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        self._has_quit = False

    def around_step(self, step: Step) -> Step:
        from bdb import BdbQuit

        async def run(work: UnitOfWork) -> None:
            try:
                if not self._has_quit:
                    return await step(work)
            except (BdbQuit, SystemExit):  # From Python 3.14, pdb quits by `sys.exit`.
                self._has_quit = True
                self._stop()
            raise Snooze(_TIME_TO_STOP)

        return run
