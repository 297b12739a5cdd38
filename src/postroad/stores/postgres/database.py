"""The PostgreSQL store's own connections."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import psycopg

from postroad.core.address import Address, Dialect
from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable
from postroad.drivers.protocol import STATEMENT_TIMEOUT, Rows
from postroad.drivers.psycopg import OwnConnection, connect
from postroad.stores.pool import Pool
from postroad.stores.postgres.probe import is_response_lost
from postroad.stores.sql import LIST_PARAMETER, PARAMETER, Answer, Send, Session, json_text

CLAIM_LOST = "PR001"

_ANSWER = "select postroad.answer_withdrawn(postroad.still_awaited(:messages), 'cancelled', true)"
_GRANT = (
    ". As the store's owner, run `postroad migrate --grant-app ROLE`, or `--grant-monitor ROLE` to only read"
)
_NAME = "select set_config('application_name', %s, true)"
_NAME_AND_LIMIT = f"{_NAME}, set_config('idle_in_transaction_session_timeout', %s, true)"
_TERMINATE = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where datname = current_database() and xact_start is not null and application_name like %s
"""


def transaction_name(worker: int, claim: int | str | None) -> str:
    return f"postroad {worker} {'%' if claim is None else claim}"


class Database:
    dialect: Dialect = "postgresql"

    def __init__(self, address: Address) -> None:
        self.address = address
        self.pool = Pool(self.connect, _is_idle)
        self.idle_limit: float | None = None  # seconds, for the transactions of `writing`
        self._abandoned: set[str] = set()  # names of transactions that the server may still hold open

    def connect(self) -> OwnConnection:
        connection = connect(self.address, OwnConnection)
        if not connection.is_pooled:
            connection.probe = partial(is_response_lost, self.address)
        # A claim must see what committed while it waited for its lock.
        if connection.execute("show transaction_isolation").fetchall() != [("read committed",)]:
            if connection.is_pooled:
                connection.close()
                raise StoreError(
                    "behind a pooler, Postroad needs READ COMMITTED as its role's default: "
                    "alter role ... set default_transaction_isolation = 'read committed'"
                )
            connection.execute("set default_transaction_isolation = 'read committed'")
        return connection

    @contextmanager
    def connection(
        self, timeout: float | None = STATEMENT_TIMEOUT, is_urgent: bool = False
    ) -> Iterator[OwnConnection]:
        with self.translated(), self.pool.connection(is_urgent) as connection:
            connection.statement_timeout = timeout
            for name in self._abandoned.copy():
                # We may not end another role's transaction. It has lost its claim, so it cannot commit.
                with suppress(psycopg.errors.InsufficientPrivilege):
                    connection.execute(_TERMINATE, [name])
                self._abandoned.discard(name)
            try:
                yield connection
            except psycopg.errors.ReadOnlySqlTransaction:
                connection.close()  # A failover may have left this server read-only.
                raise

    def terminate(self, name: str) -> None:
        """End the transactions whose name matches a LIKE pattern, now or when the server is next reached."""
        self._abandoned.add(name)
        with self.connection():
            pass

    @contextmanager
    def transaction(
        self,
        timeout: float | None = STATEMENT_TIMEOUT,
        worker: int = 0,
        idle_limit: float | None = None,
        is_snapshot: bool = False,
    ) -> Iterator[OwnConnection]:
        """The transaction is named, so that it can be ended if its worker dies or its connection is lost."""
        name = transaction_name(worker, f"own {secrets.token_hex(8)}")
        with self.connection(timeout) as connection:
            try:
                with connection.transaction():
                    if is_snapshot:
                        connection.execute("set transaction isolation level repeatable read, read only")
                    if idle_limit is None:
                        connection.execute(_NAME, [name])
                    else:
                        connection.execute(_NAME_AND_LIMIT, [name, f"{idle_limit}s"])
                    yield connection
            finally:
                if connection.closed:
                    self._abandoned.add(name)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self.connection() as connection:
            yield session(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        with self.transaction(idle_limit=self.idle_limit, is_snapshot=True) as connection:
            yield session(connection)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self.transaction(idle_limit=self.idle_limit) as connection:
            yield session(connection)

    @contextmanager
    def sending(self) -> Iterator[tuple[Session, Send, Answer]]:
        with self.writing() as sql:
            yield (
                sql,
                lambda messages: sql("select postroad.enqueue(:messages)", messages=json_text(messages)),
                lambda numbers: sql(_ANSWER, messages=numbers),
            )

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if error.sqlstate == CLAIM_LOST:
                raise ClaimLost from None
            cause = self.address.scrub(error.diag.message_primary or str(error))
            if _is_transient(error):
                raise StoreUnavailable(f"cannot reach the store at {self.address}: {cause}") from None
            is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
            raise StoreError(f"the store at {self.address} refused: {cause}{_GRANT * is_denied}") from None

    def close(self) -> None:
        self.pool.close()


def _is_idle(connection: OwnConnection) -> bool:
    return bool(connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE)


def _is_transient(error: psycopg.Error) -> bool:
    is_too_large = (error.sqlstate or "").startswith("54")
    is_standby = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
    was_idle = isinstance(error, psycopg.errors.IdleInTransactionSessionTimeout)
    return is_standby or was_idle or (isinstance(error, psycopg.OperationalError) and not is_too_large)


def session(connection: OwnConnection) -> Session:
    def run(sql: str, /, **parameters: Any) -> Rows:
        # Never prepared: a plan made for yesterday's queue can be a thousand times too slow today.
        cursor = connection.execute(_native(sql), parameters, prepare=False)
        return cursor.fetchall() if cursor.description else []

    return run


@cache
def _native(sql: str) -> bytes:
    return PARAMETER.sub(r"%(\1)s", LIST_PARAMETER.sub(r"= any(:\1)", sql.replace("%", "%%"))).encode()
