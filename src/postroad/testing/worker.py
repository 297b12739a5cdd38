"""A worker with no threads of its own: it runs one batch at each call."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from postroad.bus import Bus
from postroad.core.errors import ClaimLost
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.ids import new_worker_id
from postroad.drivers import registry
from postroad.worker.completer import Completer
from postroad.worker.executor import Executor
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime


class _ManualClockRuntime(Runtime):
    def store_time(self, claimed_at: float, claimed_at_monotonic: float) -> float:
        return claimed_at


class SteppedWorker:
    def __init__(self, bus: Bus, replacements: Mapping[Any, object]) -> None:
        self.bus = bus
        self._replacements = replacements
        self._id = new_worker_id()
        self._next_token = 1
        self._stack = ExitStack()

    @cached_property
    def _runtime(self) -> Runtime:
        """Started lazily, so that a test can first create the tables that resources read."""
        app = self.bus.application()
        app = replace(app, subscriptions=[each.for_harness() for each in app.subscriptions])
        runtime = self._stack.enter_context(_ManualClockRuntime(app, self._id, self._replacements))
        for runner in runtime.runners:
            if runner.driver is None and registry.is_django_set_up():
                # An async handler's queries then use the test's thread, and so see a `TestCase`'s rows.
                runner.executes_on_loop = False
        self._stack.callback(runtime.store.workers.take_over, self._id, None)
        runtime.store.presence.join(self._id, self.bus.name, os.getpid())
        return runtime

    @property
    def runners(self) -> list[SubscriptionRunner]:
        return self._runtime.runners

    def heartbeat(self) -> None:
        """Send a heartbeat, because after a jump of the clock the worker would look stalled."""
        self._runtime.store.presence.join(self._id, self.bus.name, os.getpid())

    def claim(self, runner: SubscriptionRunner, size: int, batches: int = 1) -> list[Delivery]:
        token, self._next_token = self._next_token, self._next_token + batches
        return self._runtime.store.claim(runner.id, self._id, token, batches, size)

    def run(self, runner: SubscriptionRunner, deliveries: list[Delivery], commits: bool = True) -> Executor:
        runtime = self._runtime
        completer = Completer(runtime.store, lambda _: None)
        executor = Executor(
            runtime, runner, deliveries, completer.submit if commits else lambda *_: None, commits
        )
        try:
            runtime.complete(runner, executor.run())
        except ClaimLost:
            executor.is_refused = True
        finally:
            completer.close(executor)
            completer.flush()
        if executor.is_refused and commits:
            runtime.store.workers.release_orphans(self._id, set(range(self._next_token)) - {executor.token})
        return executor

    def stop(self) -> None:
        """Close the worker's resources and release its claims. It restarts if it is used again."""
        vars(self).pop("_runtime", None)
        self._stack.close()
