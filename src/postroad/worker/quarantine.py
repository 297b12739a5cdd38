"""Keeps a message that has crashed a worker, or blocked its event loop, apart from those it would harm."""

from collections.abc import Iterable
from dataclasses import dataclass

from postroad.core.messages.delivery import Delivery
from postroad.worker.failure_policy import ALONE_FROM, MAX_CRASHES
from postroad.worker.runner import SubscriptionRunner


@dataclass
class _Suspect:
    runner: SubscriptionRunner
    delivery: Delivery
    has_started: bool = False

    def excludes(self, runner: SubscriptionRunner) -> bool:
        # Should it crash the worker instead, its crash count rises, and it then excludes everything.
        has_blocked_loop = (
            self.runner.is_async and self.delivery.attempts and self.delivery.crash_count == ALONE_FROM
        )
        return runner.is_async or not has_blocked_loop


class Quarantine:
    """A suspect starts once the subscriptions that it excludes are idle. They claim nothing until it ends."""

    def __init__(self) -> None:
        self._suspects: list[_Suspect] = []

    def admit(self, runner: SubscriptionRunner, delivery: Delivery) -> bool:
        """Take a claimed message, if it is a suspect."""
        is_suspect = delivery.crash_count >= ALONE_FROM and delivery.sole_crash_count < MAX_CRASHES
        if is_suspect:
            self._suspects.append(_Suspect(runner, delivery))
        return is_suspect

    def excludes(self, runner: SubscriptionRunner) -> bool:
        return any(each.excludes(runner) for each in self._suspects)

    def tokens(self) -> set[int]:
        return {each.delivery.claim for each in self._suspects}

    def next_to_start(
        self, runners: Iterable[SubscriptionRunner]
    ) -> tuple[SubscriptionRunner, Delivery] | None:
        while self._suspects:
            first = self._suspects[0]
            if any(each.executors and first.excludes(each) for each in runners):
                break
            if not first.has_started:
                first.has_started = True
                return first.runner, first.delivery
            del self._suspects[0]
        return None
