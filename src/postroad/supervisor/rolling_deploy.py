"""Finishes a rolling deploy: once other code has gone, drops its routes, schedules and keys."""

import time
from functools import cached_property

from postroad.core.messages import topics
from postroad.core.subscriptions.subscription import Subscription
from postroad.sending.service import Service
from postroad.stores.subscriptions.deployment import Deployment

_GONE_AFTER = 10.0  # seconds; longer than a worker takes to be restarted


class RollingDeploy:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._others_seen_at = time.monotonic()
        self._is_finished = False
        self._has_own_keys = False

    @cached_property
    def _deployment(self) -> Deployment:
        return self._service.store.registry.deployment(self._service.declared)

    def follow(self, own_workers: set[int]) -> None:
        """Called every second."""
        deployment = self._deployment
        others = deployment.other_workers()
        if others & own_workers:
            deployment.add_workers(others & own_workers)
        if others:
            self._others_seen_at = time.monotonic()
        if others - own_workers:
            self._has_own_keys = False
        elif not others and not self._has_own_keys:
            self._service.store.registry.record_schedules(self._service.declared)
            self._has_own_keys = self._service.store.registry.rekey(self._service.declared)
        have_gone = time.monotonic() > self._others_seen_at + _GONE_AFTER
        if not others and have_gone and deployment.extra_topics and not self._is_finished:
            ids = self._service.register(runs_handlers=True) or {}
            for each in self._service.subscriptions:
                self._withdraw(each, ids[each.name])
            self._is_finished = True

    def _withdraw(self, subscription: Subscription, id: int) -> None:
        """Events that came by such a route since this code started were only ever for the other code."""
        if extra := self._deployment.extra_topics.get(subscription.name):
            own = [topic for topic, _ in subscription.routes(self._service.name)]
            self._deployment.withdraw_events(
                id, lambda channel: _any_match(extra, channel) and not _any_match(own, channel)
            )


def _any_match(patterns: list[str], channel: str) -> bool:
    return any(topics.matches(pattern, channel) for pattern in patterns)
