"""A worker with no threads of its own: it runs one batch when it is asked to."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from postroad.bus import Bus
from postroad.core.delivery import Delivery
from postroad.core.errors import ClaimLost
from postroad.engine.batch import Batch
from postroad.engine.completer import Completer
from postroad.engine.flow import Flow
from postroad.engine.runtime import Runtime, new_worker_id
from postroad.engine.transactional_batch import TransactionalBatch
from postroad.stores.workers import release_strays, take_over


class SteppedWorker:
    def __init__(self, bus: Bus, replacements: Mapping[Any, object]) -> None:
        self.bus = bus
        self._replacements = replacements
        self._id = new_worker_id()
        self._next_token = 1
        self._stack = ExitStack()

    @cached_property
    def _runtime(self) -> Runtime:
        """Started late, so that a test can first create the tables that resources read."""
        runtime = self._stack.enter_context(Runtime(self.bus.application(), self._id, self._replacements))
        self._stack.callback(take_over, runtime.store, self._id, None)
        runtime.store.presence.join(self._id, self.bus.name, os.getpid())
        return runtime

    @property
    def flows(self) -> list[Flow]:
        return self._runtime.flows

    def show_life(self) -> None:
        """A jump of the clock looks like a long silence."""
        self._runtime.store.presence.join(self._id, self.bus.name, os.getpid())

    def claim(self, flow: Flow, size: int, lanes: int = 1) -> list[Delivery]:
        token, self._next_token = self._next_token, self._next_token + lanes
        return self._runtime.store.claim(flow.id, self._id, token, lanes, size)

    def run(self, flow: Flow, deliveries: list[Delivery], commits: bool = True) -> Batch:
        runtime = self._runtime
        completer = Completer(runtime.store, lambda _: None)
        batch = (TransactionalBatch if flow.driver else Batch)(runtime, flow, deliveries, completer.submit)
        batch.is_abandoned = not commits
        try:
            runtime.complete(flow, batch.run())
        except ClaimLost:
            batch.is_spoiled = True
        finally:
            completer.close(batch)
            completer.flush()
        if batch.is_spoiled and commits:
            release_strays(runtime.store, self._id, set(range(self._next_token)) - {batch.claim})
        return batch

    def stop(self) -> None:
        """Close its resources and give up its claims. It starts afresh if it is used again."""
        vars(self).pop("_runtime", None)
        self._stack.close()
