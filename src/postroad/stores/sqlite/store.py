"""The SQLite store."""

import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import cast

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.core.handlers.options import Isolation
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.settlement import Settlement, Withdrawal
from postroad.core.runs.state import StateRow
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import Connection, HandlerConnection
from postroad.drivers.sqlite import SqliteHandlerConnection, connect, is_busy, statements
from postroad.stores.pool import Slots
from postroad.stores.protocol import (
    DRAIN_TIMEOUT,
    Accepted,
    ClaimRequest,
    Grant,
    SentMessage,
    Store,
    Transaction,
)
from postroad.stores.sql import Setup, json_text, scripts
from postroad.stores.sqlite import cancellation, claim, settle
from postroad.stores.sqlite.database import Database
from postroad.stores.sqlite.enqueue import enqueue
from postroad.stores.sqlite.presence import FileLocks
from postroad.stores.sqlite.transaction import TAKE_WRITE_LOCK, SqliteTransaction
from postroad.stores.sqlite.update_file import UpdateFile

MIGRATIONS = scripts(Path(__file__).parent / "migrations")

_OLDEST_SQLITE = (3, 35)  # for RETURNING
_ANY_RUNNING = "select 1 from postroad_delivery where claim is not null limit 1"
_QUICKEST_POLL, _IDLE_POLL = 0.015, 0.045  # seconds between a listener's checks of the data version


class SqliteStore(Store):
    has_one_writer = True
    unpooled_connections = 2  # for a checkpoint, or to listen

    def __init__(self, address: Address) -> None:
        self.database = Database(address)
        self._updates = UpdateFile(self.database)
        super().__init__(address, self.database, FileLocks(self.database), self._updates.session)

    def limit_idle_transactions(self, seconds: float) -> None:
        pass  # a supervisor kills its frozen worker, which ends the transaction

    @property
    def slots(self) -> Slots:
        return self.database.pool.slots

    def _prepare(self, setup: Setup, tx: Connection | None) -> bool:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and Postroad needs 3.35 or later"
            )
        if tx is not None:
            self._check(tx)
            return self._prepare_within(cast(DbapiConnection, tx), setup)
        self.database.switch_to_wal()
        if self._is_prepared(setup):
            return True
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while True:
            with self.database.transaction() as own:
                if time.monotonic() > deadline or not self._would_interrupt_handlers(own):
                    self._migrate_and_set_up(own, setup)
                    return True
            time.sleep(_QUICKEST_POLL)

    def _would_interrupt_handlers(self, db: DbapiConnection) -> bool:
        """A migration queues running messages again, so a handler without `db` would run twice."""
        return self._is_outdated(db) and bool(db.execute(_ANY_RUNNING))

    def _is_prepared(self, setup: Setup) -> bool:
        with suppress(_MustWrite), self.database.connection() as db:
            self._migrate_and_set_up(DbapiConnection("sqlite", db), setup, may_write=False)
            return True
        return False

    def _prepare_within(self, db: DbapiConnection, setup: Setup) -> bool:
        """The caller may hold the only write lock, so another connection would wait for it for ever."""
        if db.execute("pragma journal_mode")[0][0] == "wal" and self._is_prepared(setup):
            return True
        with self.database.within(db):
            # A deferred transaction that reads first fails at its write, whatever the busy timeout.
            try:
                db.execute(TAKE_WRITE_LOCK)
            except sqlite3.OperationalError as error:
                if "no such table" not in str(error):
                    raise
            self._migrate_and_set_up(db, setup)
        return False

    def _migrate_and_set_up(self, db: DbapiConnection, setup: Setup, may_write: bool = True) -> None:
        def lock() -> None:
            if not may_write:
                raise _MustWrite

        if pending := self._pending(db):
            lock()
            for statement in statements("\n".join(pending)):
                db.execute(statement)
            db.execute("update postroad_store set version = ?", [len(MIGRATIONS)])
        setup(self.database.session(db), lock)

    def _pending(self, db: DbapiConnection) -> list[str]:
        exists = db.execute("select 1 from sqlite_master where name = 'postroad_store'")
        version = db.execute("select version from postroad_store")[0][0] if exists else 0
        return self.pending_migrations(version, MIGRATIONS)

    def grant(self, grants: Sequence[Grant]) -> None:
        if grants:
            raise StoreError("SQLite has no roles, so leave the grants out: the file's permissions decide")

    def migration_script(self, grants: Sequence[Grant]) -> str:
        self.grant(grants)
        pending = MIGRATIONS
        if os.path.exists(self.address.target):
            with self.database.connection() as db:
                pending = self._pending(DbapiConnection("sqlite", db))
        if not pending:
            return ""
        ending = [f"update postroad_store set version = {len(MIGRATIONS)};", "commit;"]
        return "\n".join(["pragma journal_mode = wal;", "begin immediate;", *pending, *ending])

    def exists(self) -> bool:
        if not os.path.exists(self.address.target):
            return False
        with self.database.connection() as db:
            return not self._pending(DbapiConnection("sqlite", db))

    def is_outdated(self) -> bool:
        if not os.path.exists(self.address.target):
            return False
        with self.database.connection() as db:
            return self._is_outdated(DbapiConnection("sqlite", db))

    def _is_outdated(self, db: DbapiConnection) -> bool:
        return 0 < len(self._pending(db)) < len(MIGRATIONS)

    def append(self, chunks: Iterable[Sequence[Outgoing]]) -> Accepted:
        accepted, offset = Accepted(), 0
        with self.database.transaction() as db:
            for chunk in chunks:
                accepted.extend(enqueue(db, self.database.clock(), chunk), offset)
                offset += len(chunk)
        return accepted

    async def check(self, tx: Connection) -> None:
        self._check(tx)

    def _check(self, tx: Connection) -> None:
        if tx.dialect == "sqlite":
            file = cast(DbapiConnection, tx).execute("pragma database_list")[0][2]
            if file == self.address.target or (file and os.path.realpath(file) == self.address.target):
                return
        raise self.foreign_transaction()

    async def enqueue(
        self, tx: Connection, messages: Sequence[Outgoing], newest_subscription: int = 0
    ) -> Accepted:
        db = cast(DbapiConnection, tx)
        with self.database.within(db):
            return enqueue(db, self.database.clock(), messages)

    @asynccontextmanager
    async def atomic(self, tx: Connection) -> AsyncIterator[None]:
        db = cast(DbapiConnection, tx)
        with self.database.within(db):
            db.execute(TAKE_WRITE_LOCK)  # Taking it after a read would fail at once.
            yield

    @contextmanager
    def own_transaction(self, writes: bool = True) -> Iterator[Connection]:
        if writes:
            with self.database.transaction() as own:
                yield own
        else:
            with self.database.connection() as db:
                yield DbapiConnection("sqlite", db)

    async def with_id(self, tx: Connection, id: str) -> list[SentMessage]:
        return [SentMessage(*row) for row in await tx.fetch(cancellation.QUERIES.with_id, [id])]

    async def withdraw(self, tx: Connection, withdrawal: Withdrawal, is_preview: bool = False) -> list[int]:
        db = cast(DbapiConnection, tx)
        if is_preview:
            return cancellation.preview(db, self.database.clock(), withdrawal)
        with self.database.within(db):
            return cancellation.cancel(db, self.database.clock(), withdrawal)

    def with_work(self, subscriptions: Sequence[int]) -> list[int]:
        with self.database.connection() as db:
            asked = {"ids": json_text(subscriptions), "now": self.database.clock()}
            return [id for (id,) in db.execute(claim.QUERIES.with_work, asked)]

    def _claim(self, subscription: int, request: ClaimRequest) -> list[Delivery]:
        # A claim outlives its process without a sync, and a power cut ends every worker anyway. But a
        # relay's claim is the only record that its messages may have left, and so can no longer be cancelled.
        with self.database.connection() as reader:
            is_relay = bool(reader.execute(claim.QUERIES.is_relay, [subscription]).fetchall())
        with self.database.transaction(durable=is_relay) as db:
            return claim.claim(db.raw, self.database.clock(), subscription, request)

    def read_state(self, subscription: int, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]:
        rows: list[StateRow] = []
        with self.database.connection() as db:
            for key, part in wanted:
                if part is None:
                    rows += db.execute(settle.QUERIES.read_parts, [subscription, key])
                else:
                    rows += db.execute(settle.QUERIES.read_part, [subscription, key, part])
        return rows

    def transaction(
        self, db: HandlerConnection, worker: int, claim: int, isolation: Isolation | None
    ) -> Transaction:
        """With one writer at a time, every transaction is serializable."""
        assert isinstance(db, SqliteHandlerConnection)
        return SqliteTransaction(db, self.database.write_lock, self.database.clock)

    def commit(self, settlements: Sequence[Settlement]) -> None:
        with self.database.transaction() as db:
            for settlement in settlements:
                settle.settle(db, self.database.clock(), settlement)

    def is_transient(self, error: BaseException) -> bool:
        return is_busy(error) or (error.__cause__ is not None and is_busy(error.__cause__))

    def notify(self, is_committed: bool = True) -> None:
        pass  # listeners see every commit

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        while not stop.is_set():
            with suppress(sqlite3.Error), closing(connect(self.address, sqlite3.Connection)) as db:
                seen, pause = None, _QUICKEST_POLL
                while not stop.is_set():
                    time.sleep(pause)
                    pause = min(pause * 1.05, _IDLE_POLL)
                    if (version := db.execute("pragma data_version").fetchall()) != seen:
                        seen, pause = version, _QUICKEST_POLL
                        wake()
            stop.wait(1)

    def vacuum(self) -> None:
        pass  # a deleted row is gone at once

    def empty_wal(self) -> bool:
        return self.database.write_lock.empty_wal() and self._updates.empty_wal()

    def close(self) -> None:
        self._updates.close()
        self.database.pool.close()


class _MustWrite(Exception):
    """Ends the first check of the store, which is made without the write lock."""
