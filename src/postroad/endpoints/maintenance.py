"""Periodic cleanup for endpoints."""

from collections.abc import Callable

from postroad.core.errors import describe
from postroad.sending.intake import Intake


class MaintenanceTask:
    """Calls `work` at an interval. It implements `Source` only so that each worker gives it a thread."""

    def __init__(self, name: str, every: float, work: Callable[[Intake], None]) -> None:
        self.name = name
        self._every = every
        self._work = work

    def serve(self, intake: Intake) -> None:
        while not intake.stop.is_set():
            try:
                self._work(intake)
                intake.set_problem(None)
            except Exception as error:
                intake.set_problem(f"cleanup failed: {describe(error)}")
            intake.is_idle = True
            intake.stop.wait(self._every)
