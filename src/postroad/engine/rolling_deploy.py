"""Drops the event routes that a start spared for other code, once that code has gone."""

import time

from postroad.engine.application import Application

_GONE_AFTER = 10.0  # longer than a worker takes to be restarted


class RollingDeploy:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._registration = app.registration(in_charge=True)
        self._has_spared_routes: bool | None = None
        self._others_seen_at = time.monotonic()

    def follow(self, own_workers: set[int]) -> None:
        with self._app.store.reading() as sql:
            # Only those found at the start: a route that appears later is newer code's.
            if self._has_spared_routes is None:
                self._has_spared_routes = self._registration.has_spared_routes(sql)
            others = self._registration.other_code(sql)
        if others & own_workers:
            with self._app.store.writing() as sql:
                self._registration.sign(sql, others & own_workers)
        if others:
            self._others_seen_at = time.monotonic()
        elif self._has_spared_routes and time.monotonic() > self._others_seen_at + _GONE_AFTER:
            self._app.register(in_charge=True)
            self._has_spared_routes = False
