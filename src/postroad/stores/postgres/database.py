"""The PostgreSQL store's own connections."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg

from postroad.core.address import Address
from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable
from postroad.drivers.protocol import PATIENCE, Rows
from postroad.drivers.psycopg import OwnConnection, connect
from postroad.stores.pool import Pool
from postroad.stores.sql import LIST_PARAMETER, PARAMETER, Session

CLAIM_LOST = "PR001"


class Database:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._pool = Pool(self.connect, _is_idle)

    def connect(self) -> OwnConnection:
        connection = connect(self.address, OwnConnection)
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
    def connection(self, patience: float | None = PATIENCE) -> Iterator[OwnConnection]:
        with self.translated(), self._pool.connection() as connection:
            connection.patience = patience
            yield connection

    @contextmanager
    def transaction(self, patience: float | None = PATIENCE) -> Iterator[OwnConnection]:
        with self.connection(patience) as connection, connection.transaction():
            yield connection

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if error.sqlstate == CLAIM_LOST:
                raise ClaimLost from None
            cause = self.address.scrub(error.diag.message_primary or str(error))
            if _may_pass(error):
                raise StoreUnavailable(f"cannot reach the store at {self.address}: {cause}") from None
            raise StoreError(f"the store at {self.address} refused: {cause}") from None

    def close(self) -> None:
        self._pool.close()


def _is_idle(connection: OwnConnection) -> bool:
    return bool(connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE)


def _may_pass(error: psycopg.Error) -> bool:
    is_too_large = (error.sqlstate or "").startswith("54")
    is_standby = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
    return is_standby or (isinstance(error, psycopg.OperationalError) and not is_too_large)


def session(connection: OwnConnection) -> Session:
    def run(sql: str, /, **parameters: Any) -> Rows:
        # Never prepared: a plan made for yesterday's queue can be a thousand times too slow today.
        cursor = connection.execute(_native(sql), parameters, prepare=False)
        return cursor.fetchall() if cursor.description else []

    return run


@cache
def _native(sql: str) -> bytes:
    return PARAMETER.sub(r"%(\1)s", LIST_PARAMETER.sub(r"= any(:\1)", sql.replace("%", "%%"))).encode()
