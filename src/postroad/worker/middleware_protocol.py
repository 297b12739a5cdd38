"""How a feature joins the executor."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeAlias

from postroad.core.messages.delivery import Delivery
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.sending.service import Service
from postroad.worker.claim import Claim
from postroad.worker.runner import SubscriptionRunner

ProcessClaim: TypeAlias = Callable[[Claim], Coroutine[Any, Any, None]]
Screen: TypeAlias = Callable[[Delivery], Any]  # returns what `screening.screen` does
Step: TypeAlias = Callable[[UnitOfWork], Coroutine[Any, Any, None]]


class Middleware:
    """Each method is called once for an executor, and returns what to call instead of its argument."""

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        """Around all the messages of a claim. What it has recorded there is settled afterwards."""
        return process

    def around_screening(self, screen: Screen) -> Screen:
        """Before a message is decoded, and outside any transaction."""
        return screen

    def around_step(self, step: Step) -> Step:
        """In the run's own context. Whatever this raises fails the run."""
        return step


# Lets a higher layer, such as the brokers, add middleware to one of a worker's runners.
Extension: TypeAlias = Callable[
    [Service, SubscriptionRunner, Sequence[SubscriptionRunner]], Middleware | None
]
