"""Drops the event routes that a start spared for other code, once that code has gone."""

import time

from postroad.core import topics
from postroad.engine.application import Application
from postroad.stores.sql import Queries
from postroad.stores.workers import note_freed

QUERIES = Queries(__file__)

_GONE_AFTER = 10.0  # longer than a worker takes to be restarted


class RollingDeploy:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._registration = app.registration(in_charge=True)
        self._spared: dict[str, list[str]] | None = None
        self._others_seen_at = time.monotonic()
        self._began = 0.0  # by the store's clock

    def follow(self, own_workers: set[int]) -> None:
        with self._app.store.reading() as sql:
            # Only those found at the start: a route that appears later is newer code's.
            if self._spared is None:
                self._spared = self._registration.spared(sql)
                self._began = sql(QUERIES.now)[0][0]
            others = self._registration.other_code(sql)
        if others & own_workers:
            with self._app.store.writing() as sql:
                self._registration.sign(sql, others & own_workers)
        if others:
            self._others_seen_at = time.monotonic()
        elif self._spared and time.monotonic() > self._others_seen_at + _GONE_AFTER:
            ids = self._app.register(in_charge=True) or {}
            for each in self._app.subscriptions:
                if spared := self._spared.get(each.name):
                    self._withdraw(
                        ids[each.name], spared, [topic for topic, _ in each.routes(self._app.name)]
                    )
            self._spared = {}

    def _withdraw(self, id: int, spared: list[str], own: list[str]) -> None:
        """Events that came by a spared route since this code started were only ever for the other code."""
        with self._app.store.reading() as sql:
            arrived = [channel for (channel,) in sql(QUERIES.channels_since, id=id, since=self._began)]
        channels = [each for each in arrived if _any_match(spared, each) and not _any_match(own, each)]
        with self._app.store.writing() as sql:
            note_freed(sql, sql(QUERIES.withdraw, id=id, since=self._began, channels=channels))


def _any_match(patterns: list[str], channel: str) -> bool:
    return any(topics.matches(pattern, channel) for pattern in patterns)
