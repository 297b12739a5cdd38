"""The standard library's sqlite3."""

import sqlite3
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from postroad.core.address import Address
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import CommitRefused, HandlerConnection

BUSY_TIMEOUT = 10.0
WAL_LIMIT = 4_000_000  # bytes: a little short of where an application's connections would checkpoint

Opened = TypeVar("Opened", bound=sqlite3.Connection)


def connect(address: Address, factory: type[Opened]) -> Opened:
    connection = sqlite3.connect(
        address.target, BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, factory=factory
    )
    connection.execute("pragma synchronous = full")  # NORMAL can lose a commit with the power
    connection.execute("pragma foreign_keys = on")
    connection.execute("pragma wal_autocheckpoint = 0")  # the write gate makes checkpoints
    connection.execute(f"pragma journal_size_limit = {WAL_LIMIT}")  # so the log's size shows when one is due
    return connection


def adapt(tx: sqlite3.Connection) -> DbapiConnection:
    return DbapiConnection("sqlite", tx)


def is_busy(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF if isinstance(error, sqlite3.Error) else 0
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL)


def statements(script: str) -> Iterator[str]:
    """A script's statements, to run one by one, because `executescript` commits first."""
    statement = ""
    for piece in script.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement


class CommitGuard:
    """Refuses to prepare a statement that would end the transaction, or any once SQLite has ended it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.armed = False
        self._connection = connection
        connection.set_authorizer(self._authorize)

    def _authorize(self, action: int, *_: object) -> int:
        refused = self.armed and (action == sqlite3.SQLITE_TRANSACTION or not self._connection.in_transaction)
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK


class GuardedConnection(sqlite3.Connection):
    """Code written for a connection of its own runs unchanged, and still cannot split the commit."""

    rolled_back = False

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def rollback(self) -> None:
        self.rolled_back = True

    def __enter__(self) -> "GuardedConnection":
        if not self.in_transaction:
            raise CommitRefused  # by itself, a savepoint would commit
        self.execute("savepoint handler_block")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> Literal[False]:
        if self.in_transaction:
            if kind is not None:
                self.execute("rollback to handler_block")
            self.execute("release handler_block")
        return False

    def executescript(self, script: str, /) -> sqlite3.Cursor:
        cursor = self.cursor()
        for statement in statements(script):
            cursor.execute(statement)
        return cursor


class SqliteHandlerConnection(HandlerConnection):
    def __init__(self, address: Address) -> None:
        self._raw = connect(address, GuardedConnection)
        self._guard = CommitGuard(self._raw)
        self.connection = adapt(self._raw)

    def _control(self, statement: str) -> None:
        # The comment keeps a handler from finding the statement ready-made in the cache.
        self._raw.execute(f"{statement} /* postroad */")

    async def begin(self) -> None:
        self._control("begin immediate")

    async def commit(self) -> None:
        self._control("commit")

    async def rollback(self) -> None:
        if self._raw.in_transaction:
            self._control("rollback")

    async def close(self) -> None:
        sqlite3.Connection.close(self._raw)

    @property
    def is_broken(self) -> bool:
        return False

    def lend(self) -> object:
        # Should SQLite itself roll back, the handler's next write tries to BEGIN, which the guard refuses.
        self._raw.isolation_level = "IMMEDIATE"
        self._raw.rolled_back = False
        self._guard.armed = True
        return self._raw

    async def take_back(self, succeeded: bool) -> None:
        self._guard.armed = False
        self._raw.row_factory, self._raw.text_factory = None, str
        if succeeded and (self._raw.rolled_back or not self._raw.in_transaction):
            raise CommitRefused("rolled back")

    async def savepoint(self) -> None:
        self._raw.execute("savepoint postroad")

    async def renew_savepoint(self) -> None:
        self._raw.execute("release postroad")
        self._raw.execute("savepoint postroad")


async def open_for_handlers(address: Address, wanted: type) -> HandlerConnection:
    return SqliteHandlerConnection(address)
