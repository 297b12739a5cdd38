"""Clearing up after an endpoint, on a thread of each worker."""

from collections.abc import Callable
from contextlib import suppress

from postroad.core.errors import StoreError, describe
from postroad.sending.intake import Intake


class Chore:
    """It has the shape of a source, and brings nothing in."""

    def __init__(self, name: str, every: float, work: Callable[[Intake], None]) -> None:
        self.name = name
        self._every = every
        self._work = work

    def serve(self, intake: Intake) -> None:
        while not intake.stop.is_set():
            try:
                self._work(intake)
                problem = None
            except Exception as error:
                problem = f"cannot clear up: {describe(error)}"
            with suppress(StoreError):
                intake.report(problem)
            intake.is_idle = True
            intake.stop.wait(self._every)
