"""The standard library's sqlite3."""

import sqlite3
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, TypeVar

from postroad.core.address import Address
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import dirtied_by
from postroad.drivers.protocol import DbProvider, HandlerConnection
from postroad.drivers.savepoint_markers import MARKS_TABLE

BUSY_TIMEOUT = 10.0
WAL_LIMIT = 4_000_000  # bytes: just below the size at which an application's connections would checkpoint

# A cached statement bypasses the authorizer. After SQLite has rolled back, a cached SAVEPOINT would begin
# a new transaction, and releasing it would commit the writes of a failed run.
NO_STATEMENT_CACHE: dict[str, Any] = {"cached_statements": 0}

_CACHED_STATEMENTS = 128  # as in sqlite3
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
        address.target, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, factory=factory
    )
    connection.execute("pragma synchronous = full")  # NORMAL can lose a commit in a power failure.
    use_fullfsync(adapt(connection))
    connection.execute("pragma foreign_keys = on")
    # Not every build overwrites a deleted row, which would then outlast an erasure in a free page.
    connection.execute("pragma secure_delete = on")
    connection.execute("pragma wal_autocheckpoint = 0")  # The store checkpoints under its write lock.
    # The log is truncated to this size, so a larger file shows that a checkpoint is due.
    connection.execute(f"pragma journal_size_limit = {WAL_LIMIT}")
    return connection


def use_fullfsync(db: DbapiConnection) -> None:
    """On macOS, a plain fsync leaves a commit in the drive's cache. Call this outside a transaction."""
    if not db.execute("pragma fullfsync")[0][0]:  # Setting it makes SQLite prepare every statement again.
        db.execute("pragma fullfsync = on")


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

    It refuses a statement that would end the transaction, and every statement after SQLite has ended the
    transaction. It also records changes that a later handler on the same connection could observe.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.is_enabled = False
        self.has_changed_connection = False  # by a pragma, an attachment or a temporary object
        self.may_have_changed_schema = True
        self.only_thread: int | None = None  # If set, the statements of all other threads are refused.
        self._connection = connection
        connection.set_authorizer(self._authorize)

    def _authorize(self, action: int, name: str | None, _: object, database: str | None, __: object) -> int:
        if self.only_thread is not None:
            return sqlite3.SQLITE_OK if self.only_thread == threading.get_ident() else sqlite3.SQLITE_DENY
        if not self.is_enabled:
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_TRANSACTION or not self._connection.in_transaction:
            return sqlite3.SQLITE_DENY
        is_temporary = action in _CREATES and database == "temp" and name != MARKS_TABLE
        if is_temporary or action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_ATTACH):
            self.has_changed_connection = True
        elif action in (sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_ALTER_TABLE):
            self.may_have_changed_schema = True
        return sqlite3.SQLITE_OK


@dirtied_by(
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
    """Code written to own its connection runs unchanged, but cannot commit apart from its message."""

    __slots__ = ("__dict__", "_prepare_cached")  # The dictionary is cleared after each run.

    is_checked_out = False
    is_dirty = False
    rolled_back = False

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named | NO_STATEMENT_CACHE)
        self._prepare_cached = lru_cache(_CACHED_STATEMENTS)(super().__call__)

    def __call__(self, sql: str, /) -> Any:
        """Every cursor calls this to prepare a statement that sqlite3 has not cached itself.

        Our cache is used only inside the transaction, so the authorizer sees all that comes after it.
        """
        return self._prepare_cached(sql) if self.in_transaction else super().__call__(sql)

    def really_close(self) -> None:
        self._prepare_cached.cache_clear()  # SQLite keeps a connection open while it has statements.
        super().close()

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def rollback(self) -> None:
        self.rolled_back = True

    def __enter__(self) -> "GuardedConnection":
        if not self.in_transaction:
            raise CommitRefused  # Outside a transaction, releasing the savepoint would commit.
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
        use_fullfsync(adapt(raw))

    def _control(self, statement: str) -> None:
        # Cached statements bypass the authorizer. The SQL comment keeps a handler's text from matching ours.
        self._raw.execute(f"{statement} /* postroad */")

    async def begin(self) -> None:
        self._control("begin immediate")

    async def commit(self) -> None:
        self._control("commit")

    async def rollback(self) -> None:
        if self._raw.in_transaction:
            self._control("rollback")

    def abort(self) -> None:
        """Roll back a stuck handler's transaction from another thread, and refuse its further statements."""
        self._authorizer.only_thread = threading.get_ident()
        # A running statement blocks ours, and must be interrupted. We wait first, because an interrupt
        # while a cursor is merely open would stay in force and fail our statements too.
        interrupting = threading.Timer(_INTERRUPT_AFTER, self._raw.interrupt)
        interrupting.start()
        try:
            self._raw.execute("pragma query_only = on")  # Cached statements bypass the authorizer.
        finally:
            interrupting.cancel()
        if self._raw.in_transaction:
            self._control("rollback")

    @property
    def is_pristine(self) -> bool:
        """Whether a further run could share this transaction without being able to tell."""
        return False

    def _disable_authorizer(self) -> None:
        self._authorizer.is_enabled = False
        if self._authorizer.has_changed_connection:
            self.is_dirty = True
            self._raw.execute("pragma query_only = off")  # The acknowledgement must still be written.


class Sqlite3HandlerConnection(SqliteHandlerConnection):
    _raw: GuardedConnection

    def __init__(self, address: Address) -> None:
        self._adopt(connect(address, GuardedConnection))
        self._schema_version: object = None
        self._has_deferred_constraints = False

    async def begin(self) -> None:
        await super().begin()
        self._authorizer.may_have_changed_schema = True  # Another connection may have changed the schema.

    async def close(self) -> None:
        self._raw.really_close()

    @property
    def is_pristine(self) -> bool:
        # A deferred constraint is checked only at commit, when a later run may have hidden a violation.
        if self._authorizer.may_have_changed_schema:
            self._authorizer.may_have_changed_schema = False
            if (version := self._raw.execute("pragma schema_version").fetchall()) != self._schema_version:
                self._schema_version = version
                self._has_deferred_constraints = bool(self._raw.execute(_HAS_DEFERRED_CONSTRAINTS).fetchall())
        return not (self.is_dirty or self._has_deferred_constraints)

    def check_out(self) -> object:
        # If SQLite itself rolls back, the handler's next write sends BEGIN, which the authorizer refuses.
        self._raw.isolation_level = "IMMEDIATE"
        self._raw.is_checked_out = self._authorizer.is_enabled = True
        return self._raw

    async def check_in(self, succeeded: bool) -> None:
        raw = self._raw
        rolled_back = raw.rolled_back
        self.is_dirty |= raw.is_dirty
        vars(raw).clear()
        raw.row_factory, raw.text_factory = None, str
        self._disable_authorizer()
        if succeeded and (rolled_back or not raw.in_transaction):
            raise CommitRefused("rolled back")


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    return DbProvider(Sqlite3HandlerConnection(address))


def connect_plain(address: Address) -> sqlite3.Connection:
    return sqlite3.connect(address.target)


def execute_plain(db: sqlite3.Connection, sql: str, parameters: Any) -> list[Any]:
    script = [sql] if parameters else statements(sql)
    return [row for statement in script for row in db.execute(statement, parameters)]
