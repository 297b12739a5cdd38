"""The SQLite store's own connections and transactions."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from postroad.core.address import Address, Dialect
from postroad.core.errors import StoreError, StoreUnavailable
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import Rows
from postroad.drivers.sqlite import BUSY_TIMEOUT, connect, is_busy, use_fullfsync
from postroad.stores.pool import Pool
from postroad.stores.sql import LIST_PARAMETER, Answer, Send, Session, json_text
from postroad.stores.sqlite.enqueue import enqueue, enqueue_all
from postroad.stores.sqlite.faults import for_conversation
from postroad.stores.sqlite.locks import WriteLock


class Database:
    dialect: Dialect = "sqlite"

    def __init__(self, address: Address) -> None:
        self.address = address
        self.clock: Callable[[], float] = time.time  # SQLite has no server whose clock all could share
        self.write_lock = WriteLock(address)
        self.pool = Pool(lambda: connect(address, sqlite3.Connection), lambda db: not db.in_transaction)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if not is_busy(error):
                raise StoreError(f"cannot use the store at {self.address}: {error}") from None
            advice = (
                ". If this program holds a transaction on it, pass that as tx="
                if "locked" in str(error)
                else ""
            )
            raise StoreUnavailable(f"cannot write to the store at {self.address}: {error}{advice}") from None

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._translated(), self.pool.connection() as db:
            yield db

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[DbapiConnection]:
        with self.connection() as db, self.write_lock.held():
            db.execute("pragma synchronous = full" if durable else "pragma synchronous = normal")
            db.execute("begin immediate")
            with db:
                yield DbapiConnection("sqlite", db)

    @contextmanager
    def within(self, db: DbapiConnection) -> Iterator[None]:
        """All or nothing inside a caller's transaction, which begins as it would at their own write."""
        commits_itself = db.raw.isolation_level is None or getattr(db.raw, "autocommit", None) is True
        begins = not db.raw.in_transaction
        if begins and commits_itself:
            use_fullfsync(db)
        db.execute("begin immediate" if begins else "savepoint postroad_send")
        try:
            yield
        except BaseException:
            if db.raw.in_transaction:
                for undo in (
                    ["rollback"] if begins else ["rollback to postroad_send", "release postroad_send"]
                ):
                    db.execute(undo)
            raise
        if not begins:
            db.execute("release postroad_send")
        elif commits_itself:
            db.execute("commit")

    def session(self, db: DbapiConnection) -> Session:
        def run(sql: str, /, **parameters: Any) -> Rows:
            values = {
                name: json_text(each) if isinstance(each, list) else each for name, each in parameters.items()
            }
            return db.execute(_native(sql), values | {"store_clock": self.clock()})

        return run

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self.connection() as db:
            yield self.session(DbapiConnection("sqlite", db))

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        with self.connection() as db, db:
            db.execute("begin")
            yield self.session(DbapiConnection("sqlite", db))

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self.transaction() as db:
            yield self.session(db)

    @contextmanager
    def sending(self) -> Iterator[tuple[Session, Send, Answer]]:
        with self.transaction() as db:
            yield (
                self.session(db),
                lambda messages: enqueue(db, self.clock(), messages),
                lambda numbers: enqueue_all(db, self.clock(), for_conversation(db, numbers)),
            )

    def switch_to_wal(self) -> None:
        # The switch fails at once when the file is in use, whatever the busy timeout.
        deadline = time.monotonic() + BUSY_TIMEOUT
        with self.connection() as db:
            while True:
                try:
                    db.execute("pragma journal_mode = wal").fetchall()
                    return
                except sqlite3.OperationalError as error:
                    if not is_busy(error) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)


@cache
def _native(sql: str) -> str:
    listed = LIST_PARAMETER.sub(r"in (select value from json_each(:\1))", sql)
    # After a quote it is no table, but a text such as the name of a message type.
    return re.sub(r"(?<!')postroad\.", "postroad_", listed.replace("postroad.now()", ":store_clock"))
