"""The standard library's sqlite3."""

import sqlite3
import threading
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from postroad.core.address import Address
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.marks import MARKS_TABLE
from postroad.drivers.protocol import CommitRefused, HandlerConnection, Lender, marks_dirty

BUSY_TIMEOUT = 10.0
WAL_LIMIT = 4_000_000  # bytes: a little short of where an application's connections would checkpoint

_INTERRUPT_AFTER = 0.5  # seconds
_CREATES = {
    getattr(sqlite3, f"SQLITE_CREATE_{what}")
    for what in ("TABLE", "TEMP_TABLE", "TEMP_TRIGGER", "TEMP_VIEW", "TRIGGER", "VIEW", "VTABLE")
}
_HAS_DEFERRED_CONSTRAINTS = (
    "select 1 from sqlite_master where type = 'table' and sql like '%deferred%' limit 1"
)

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


class Authorizer:
    """Sees each statement that a handler prepares.

    It refuses one that would end the transaction, and any once SQLite has ended it. It also notes those
    that a later handler in the same transaction could notice.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.is_armed = False
        self.has_changed_connection = False  # by a pragma, an attachment or a temporary object
        self.may_have_changed_schema = True
        self.only_thread: int | None = None  # once it is set, the statements of all others are refused
        self._connection = connection
        connection.set_authorizer(self._authorize)

    def _authorize(self, action: int, name: str | None, _: object, database: str | None, __: object) -> int:
        if self.only_thread is not None:
            return sqlite3.SQLITE_OK if self.only_thread == threading.get_ident() else sqlite3.SQLITE_DENY
        if not self.is_armed:
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_TRANSACTION or not self._connection.in_transaction:
            return sqlite3.SQLITE_DENY
        is_temporary = action in _CREATES and database == "temp" and name != MARKS_TABLE
        if is_temporary or action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_ATTACH):
            self.has_changed_connection = True
        elif action in (sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_ALTER_TABLE):
            self.may_have_changed_schema = True
        return sqlite3.SQLITE_OK


@marks_dirty(
    "create_aggregate",
    "create_collation",
    "create_function",
    "create_window_function",
    "enable_load_extension",
    "set_authorizer",
    "set_progress_handler",
    "set_trace_callback",
    "setconfig",
    "setlimit",
)
class GuardedConnection(sqlite3.Connection):
    """Code written for a connection of its own runs unchanged, and still cannot split the commit."""

    is_lent = False
    is_dirty = False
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
    """Transaction control for any sqlite3 connection, be it Postroad's own or Django's."""

    _raw: sqlite3.Connection

    def _adopt(self, raw: sqlite3.Connection) -> None:
        self._raw = raw
        self._authorizer = Authorizer(raw)
        self.connection = adapt(raw)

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

    def abort(self) -> None:
        """Roll back from another thread, under a handler that will not stop, and refuse all it does next."""
        self._authorizer.only_thread = threading.get_ident()
        # A running statement keeps ours waiting, and must be interrupted. But with a cursor that is merely
        # open, an interrupt would stay in force and fail ours too.
        interrupting = threading.Timer(_INTERRUPT_AFTER, self._raw.interrupt)
        interrupting.start()
        try:
            self._raw.execute("pragma query_only = on")  # cached statements never reach the authorizer
        finally:
            interrupting.cancel()
        if self._raw.in_transaction:
            self._control("rollback")

    @property
    def is_pristine(self) -> bool:
        """Whether a further run in this transaction would find all as it would in a new one."""
        return False

    def _disarm(self) -> None:
        self._authorizer.is_armed = False
        if self._authorizer.has_changed_connection:
            self.is_dirty = True
            self._raw.execute("pragma query_only = off")  # the acknowledgement is yet to be written


class Sqlite3HandlerConnection(SqliteHandlerConnection):
    _raw: GuardedConnection

    def __init__(self, address: Address) -> None:
        self._adopt(connect(address, GuardedConnection))
        self._schema_version: object = None
        self._has_deferred_constraints = False

    async def begin(self) -> None:
        await super().begin()
        self._authorizer.may_have_changed_schema = True  # by another connection

    async def close(self) -> None:
        sqlite3.Connection.close(self._raw)

    @property
    def is_pristine(self) -> bool:
        # A deferred constraint is checked only at the commit, when a later run may have mended it.
        if self._authorizer.may_have_changed_schema:
            self._authorizer.may_have_changed_schema = False
            if (version := self._raw.execute("pragma schema_version").fetchall()) != self._schema_version:
                self._schema_version = version
                self._has_deferred_constraints = bool(self._raw.execute(_HAS_DEFERRED_CONSTRAINTS).fetchall())
        return not (self.is_dirty or self._has_deferred_constraints)

    def lend(self) -> object:
        # Should SQLite itself roll back, the handler's next write tries to BEGIN, which the guard refuses.
        self._raw.isolation_level = "IMMEDIATE"
        self._raw.is_lent = self._authorizer.is_armed = True
        return self._raw

    async def take_back(self, succeeded: bool) -> None:
        raw = self._raw
        rolled_back = raw.rolled_back
        self.is_dirty |= raw.is_dirty
        vars(raw).clear()
        raw.row_factory, raw.text_factory = None, str
        self._disarm()
        if succeeded and (rolled_back or not raw.in_transaction):
            raise CommitRefused("rolled back")


async def open_for_handlers(address: Address, wanted: type) -> Lender:
    return Lender(Sqlite3HandlerConnection(address))
