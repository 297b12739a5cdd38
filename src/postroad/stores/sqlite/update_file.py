"""Conversations' updates have a file of their own, since a handler with `db` holds the store's write lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from postroad.core.address import Address
from postroad.stores.sql import Queries, Session
from postroad.stores.sqlite.database import Database
from postroad.stores.sqlite.locks import lock_folder

QUERIES = Queries(__file__)


class UpdateFile:
    def __init__(self, store: Database) -> None:
        self._store = store

    @cached_property
    def _database(self) -> Database:
        database = Database(Address("sqlite", str(lock_folder(self._store.address) / "updates.db")))
        database.clock = lambda: self._store.clock()  # The test harness replaces the store's.
        database.switch_to_wal()
        with self._store.reading() as sql:
            [(token,)] = sql(QUERIES.store_token)
        with database.writing() as sql:
            if sql(QUERIES.file_token) != [(token,)]:
                for statement in QUERIES.create.format(token=int(token)).split(";"):
                    sql(statement)
        return database

    @contextmanager
    def session(self, writes: bool) -> Iterator[Session]:
        with self._database.writing() if writes else self._database.reading() as sql:
            yield sql

    def empty_wal(self) -> bool:
        return self._database.write_lock.empty_wal()

    def close(self) -> None:
        with suppress(KeyError):
            vars(self).pop("_database").pool.close()
