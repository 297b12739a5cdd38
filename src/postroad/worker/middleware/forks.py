"""Keeps a process that a handler has forked from going on as a second worker."""

import os
import sys
import traceback
from typing import NoReturn

from postroad.core.runs.unit_of_work import UnitOfWork, current_work
from postroad.worker.children import exit_now
from postroad.worker.middleware_protocol import Middleware, Step


def _leave_run() -> None:
    """The child has only a copy of the run, so what it sent through that would be lost."""
    if work := current_work.get():
        work.is_forked, work.open = True, False
        current_work.set(None)


os.register_at_fork(after_in_child=_leave_run)


class ForkGuard(Middleware):
    def around_step(self, step: Step) -> Step:
        async def guarded(work: UnitOfWork) -> None:
            try:
                await step(work)
            except BaseException as error:
                if work.is_forked:
                    _exit_like_a_script(error)
                raise
            if work.is_forked:
                exit_now(0)

        return guarded


def _exit_like_a_script(error: BaseException) -> NoReturn:
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    elif isinstance(error.code, int | None):
        exit_now(error.code or 0)
    else:
        print(error.code, file=sys.stderr)
    exit_now(1)
