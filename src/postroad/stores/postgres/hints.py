"""Tells idle workers that there may be work.

Never in a business transaction, since NOTIFY holds a cluster-wide lock through its commit.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread

from postroad.core.errors import StoreError
from postroad.stores.postgres.database import Database

_INTERVAL = 0.002  # a worker that was just woken polls faster than this
_LULL = 0.02  # after a shorter one, workers are still polling quickly for the last send


class Hints:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_hint = 0.0
        self._lull_from = 0.0
        self._sending: Thread | None = None

    def send(self) -> None:
        if time.monotonic() >= self._next_hint:
            self._next_hint = time.monotonic() + _INTERVAL
            with suppress(StoreError), self._database.connection(timeout=1) as connection:
                connection.execute("notify postroad")

    def send_soon(self) -> None:
        """The caller's commit is out of sight. But a woken worker polls quickly, and so sees it soon."""
        now = time.monotonic()
        was_quiet, self._lull_from = now >= self._lull_from, now + _LULL
        if was_quiet and not (self._sending and self._sending.is_alive()):
            sending = Thread(target=self.send, name="postroad-hint", daemon=False)
            with suppress(RuntimeError):  # no thread can be started, as when Python is exiting
                sending.start()
                self._sending = sending

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        while not stop.is_set():
            with suppress(StoreError), self._database.translated(), self._database.connect() as connection:
                if connection.is_pooled:
                    return  # a pooler would hand the notifications to strangers
                connection.owes_no_answer = None  # here silence is usual
                while not stop.is_set():
                    connection.statement_timeout = 3
                    connection.execute("listen postroad")  # again and again, to notice a silent line
                    connection.statement_timeout = None
                    wake()
                    for _ in connection.notifies(timeout=3):
                        wake()
            stop.wait(1)

    def finish(self) -> None:
        """So that no hint opens a connection after the store has closed its own."""
        if self._sending:
            self._sending.join()
