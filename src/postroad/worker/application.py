"""A bus as a worker sees it."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.resources import Resource
from postroad.core.subscriptions.subscription import Subscription
from postroad.sending.intake import Source
from postroad.sending.service import Service
from postroad.stores.presence import LEASE
from postroad.stores.subscriptions.rekeying import KeysInUse
from postroad.worker.dependencies import Dependencies
from postroad.worker.middleware_protocol import Extension

_TAKEOVER_TIME = LEASE + 1.0
_POLL_INTERVAL = 0.25


@dataclass(frozen=True, kw_only=True)
class Application(Service):
    resources: Mapping[Any, Resource]
    sources: Sequence[Source]
    max_hops: int
    middleware: Mapping[str, Sequence[UserMiddleware]]  # by subscription
    extensions: Sequence[Extension]

    def start(self) -> dict[str, int]:
        """Check that every handler can run, then register as the process in charge of them."""
        for subscription in self.subscriptions:
            subscription.prepare()
            self.dependencies(subscription)
            for declared in subscription.inputs.types.values():
                declared.check()
        try:
            return self.register(runs_handlers=True) or {}
        except KeysInUse:
            if not self.store.exists():  # The refusal has also undone a migration.
                raise
        self._wait_for_other_workers()
        return self.register(runs_handlers=True) or {}

    def _wait_for_other_workers(self) -> None:
        """They may be stopping. Or they were killed, and no supervisor is left to take their claims over."""
        deployment = self.store.registry.deployment(self.declared)
        deadline = time.monotonic() + _TAKEOVER_TIME
        while True:
            for worker in self.store.presence.lost_workers():
                self.store.workers.take_over(worker, "the worker went silent")
            if not deployment.other_workers() or time.monotonic() > deadline:
                return
            time.sleep(_POLL_INTERVAL)

    def dependencies(self, subscription: Subscription, replaced: Collection[Any] = ()) -> Dependencies:
        """`replaced` are the types of the resources for which a test gives its own."""
        middleware = self.middleware.get(subscription.name, ())
        return Dependencies(subscription, middleware, self.resources, self.store.address, replaced)
