"""How a feature joins the executor."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from postroad.core.delivery import Delivery
from postroad.core.unit_of_work import UnitOfWork

Screen: TypeAlias = Callable[[Delivery], Any]  # gives what `screening.screen` does
Step: TypeAlias = Callable[[UnitOfWork], Coroutine[Any, Any, None]]


class Middleware:
    """Each method is called once for an executor, and returns what to call for each message instead."""

    def around_screening(self, screen: Screen) -> Screen:
        """Before a message is decoded, and outside any transaction."""
        return screen

    def around_step(self, step: Step) -> Step:
        """In the run's own context. Whatever this raises fails the run."""
        return step
