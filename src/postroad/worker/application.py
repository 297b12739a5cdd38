"""A bus as a worker sees it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.resources import Resource
from postroad.core.subscriptions.subscription import Subscription
from postroad.sending.intake import Source
from postroad.sending.service import Service
from postroad.worker.dependencies import Dependencies
from postroad.worker.middleware_protocol import Extension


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
        return self.register(runs_handlers=True) or {}

    def dependencies(self, subscription: Subscription, replaced: Collection[Any] = ()) -> Dependencies:
        """`replaced` are the types of the resources for which a test gives its own."""
        middleware = self.middleware.get(subscription.name, ())
        return Dependencies(subscription, middleware, self.resources, self.store.address, replaced)
