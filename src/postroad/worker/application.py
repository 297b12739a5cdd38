"""A bus as a worker sees it."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.resources import Resource
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers.registry import Driver, Opener
from postroad.sending.intake import Source
from postroad.sending.service import Service
from postroad.stores.presence import LEASE
from postroad.stores.subscriptions.rekeying import KeysInUse
from postroad.worker.dependencies import Dependencies, is_per_message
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
    openers: Mapping[Driver, Opener]
    excluded: Collection[str] = ()  # the subscriptions that are left to other workers

    @property
    def to_run(self) -> list[Subscription]:
        return [each for each in self.subscriptions if each.name not in self.excluded]

    def resources_to_open(self) -> list[Resource]:
        """Those that a worker opens at its start, unless only excluded subscriptions need them."""
        needs = {each.name: self._resource_types(each) for each in self.subscriptions if self.excluded}
        needed_here = {wanted for each in self.to_run for wanted in needs.get(each.name, ())}
        unneeded = {wanted for name in self.excluded for wanted in needs[name]} - needed_here
        return [
            resource
            for wanted, resource in self.resources.items()
            if wanted not in unneeded and not is_per_message(resource, self.resources)
        ]

    def _resource_types(self, subscription: Subscription) -> set[Any]:
        found, functions = set(), list(self.dependencies(subscription).functions)
        while functions:
            for wanted in functions.pop().injected.values():
                if wanted in self.resources and wanted not in found:
                    found.add(wanted)
                    functions.append(self.resources[wanted].function)
        return found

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
        """Workers with other keys may be stopping, or be dead with no supervisor left to take them over."""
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
