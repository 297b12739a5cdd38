"""Handlers' transactions on SQLite. Each run has a savepoint, so several can share one commit."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, cast

from postroad.core.runs.settlement import Settlement
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.sqlite import SqliteHandlerConnection
from postroad.stores.protocol import Transaction
from postroad.stores.sqlite.locks import WriteLock
from postroad.stores.sqlite.settle import settle

TAKE_WRITE_LOCK = "update postroad_store set version = version where false"


class SqliteTransaction(Transaction):
    def __init__(
        self, db: SqliteHandlerConnection, write_lock: WriteLock, clock: Callable[[], float]
    ) -> None:
        self._db = db
        self._write_lock = write_lock
        self._clock = clock
        self._holding_lock = ExitStack()

    async def begin_run(self) -> None:
        if self.is_open:
            self._raw.execute("release postroad")
        else:
            self._holding_lock.enter_context(self._write_lock.held())
            self.is_open = True
            self._raw: sqlite3.Connection = self._db.connection.raw
            await self._db.begin()
            # Django begins without SQLite's write lock, and taking it after a read would fail at once.
            self._raw.execute(TAKE_WRITE_LOCK)
        self._raw.execute("savepoint postroad")

    @property
    def is_pristine(self) -> bool:
        return self._db.is_pristine

    async def undo_run(self) -> bool:
        try:
            self._raw.execute("rollback to postroad")
        except sqlite3.Error:  # the whole transaction has been rolled back
            return False
        return True

    async def commit(self, settlement: Settlement, begins_next: bool) -> None:
        settle(cast(DbapiConnection, self._db.connection), self._clock(), settlement)
        await self._db.commit()
        self.is_open = False
        self._holding_lock.close()

    async def rollback(self) -> None:
        self.is_open = False
        with self._holding_lock:
            await self._db.rollback()

    async def discard(self, blocking: Callable[..., Awaitable[Any]]) -> None:
        await self.rollback()

    def abort(self) -> None:
        self._db.abort()
        self._holding_lock.close()
