"""Wakes idle workers with LISTEN and NOTIFY. Workers also poll, so a lost notification only delays them.

NOTIFY holds a cluster-wide lock through its commit, so it is never sent in an application's transaction.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread

from postroad.core.errors import StoreError
from postroad.stores.postgres.database import Database

# A worker that has just found work polls quickly, so notifications in quick succession are unnecessary.
_MIN_INTERVAL = 0.002  # seconds between notifications
_QUIET_PERIOD = 0.02  # seconds without a send, after which workers may have stopped polling quickly


class Notifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._not_before = 0.0
        self._quiet_from = 0.0
        self._sending: Thread | None = None

    def send(self) -> None:
        if time.monotonic() >= self._not_before:
            self._not_before = time.monotonic() + _MIN_INTERVAL
            with suppress(StoreError), self._database.connection(timeout=1) as connection:
                connection.execute("notify postroad")

    def send_soon(self) -> None:
        """Notify before the caller's commit, which we cannot observe. A woken worker polls for a while."""
        now = time.monotonic()
        was_quiet, self._quiet_from = now >= self._quiet_from, now + _QUIET_PERIOD
        if was_quiet and not (self._sending and self._sending.is_alive()):
            sending = Thread(target=self.send, name="postroad-notify", daemon=False)
            with suppress(RuntimeError):  # No thread can start while Python is exiting.
                sending.start()
                self._sending = sending

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        while not stop.is_set():
            with suppress(StoreError), self._database.translated(), self._database.connect() as connection:
                if connection.is_pooled:
                    return  # A pooler would deliver the notifications to other clients.
                connection.probe = None  # Long waits are normal for a listener.
                while not stop.is_set():
                    connection.statement_timeout = 3
                    connection.execute("listen postroad")  # Repeating this detects a dead connection.
                    connection.statement_timeout = None
                    wake()
                    for _ in connection.notifies(timeout=3):
                        wake()
            stop.wait(1)

    def finish(self) -> None:
        """Wait for a background notification, which could otherwise reconnect after the store closes."""
        if self._sending:
            self._sending.join()
