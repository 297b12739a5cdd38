"""The PostgreSQL store."""

import itertools
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from threading import Event
from typing import Any

import msgspec
from psycopg.errors import LockNotAvailable

from postroad.core.address import Address
from postroad.core.coroutines import run_now
from postroad.core.errors import StoreError, StoreUnavailable, describe
from postroad.core.handlers.options import Isolation
from postroad.core.messages.chunks import chunked
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.settlement import Settlement, Withdrawal
from postroad.core.runs.state import StateRow
from postroad.drivers.errors import sqlstate
from postroad.drivers.postgres import PostgresHandlerConnection
from postroad.drivers.protocol import Connection, HandlerConnection, PendingResponse, Rows
from postroad.drivers.psycopg import OwnConnection, PsycopgConnection
from postroad.stores.pool import Slots
from postroad.stores.postgres.database import Database, session, transaction_name
from postroad.stores.postgres.migrator import MIGRATIONS, grant, migrate, script
from postroad.stores.postgres.notifications import Notifier
from postroad.stores.postgres.presence import Heartbeats
from postroad.stores.postgres.probe import is_response_lost
from postroad.stores.postgres.transaction import (
    PostgresTransaction,
    array_text,
    messages_text,
    settle_arguments,
)
from postroad.stores.presence import LEASE
from postroad.stores.protocol import (
    Accepted,
    ClaimRequest,
    Grant,
    SentMessage,
    Store,
    Transaction,
)
from postroad.stores.sql import DELIVERY_COLUMNS, Queries, Session, Setup, json_text

QUERIES = Queries(__file__)
CLAIM = f"select {DELIVERY_COLUMNS} from ({QUERIES.claim}) as claimed".encode()
_IS_STORE = f"{QUERIES.shadows} where postroad.store_id() = %s::text"

_NOT_SUPPORTED = "0A000"
_NO_TRANSACTION = "25P01"
# Lost connections, deadlocks, a full disk, a server that is shutting down or has become a standby.
_TRANSIENT = ("08", "25006", "40001", "40P01", "53", "55P03", "57P", "58")
_SEND_TIMEOUT = 60.0  # A send waits for any open transaction that has sent the same id.

_decode_answer = msgspec.json.Decoder(tuple[dict[int, str], bool]).decode


class PostgresStore(Store):
    has_one_writer = False
    unpooled_connections = 2  # one for LISTEN, and one to probe an unresponsive connection

    def __init__(self, address: Address) -> None:
        self.database = Database(address)
        super().__init__(address, self.database, Heartbeats(self.database), self._updating)
        self._id = ""
        self._checked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._notifier = Notifier(self.database)

    def _updating(self, writes: bool) -> AbstractContextManager[Session]:
        return self.database.writing() if writes else self.database.reading()

    @property
    def slots(self) -> Slots:
        return self.database.pool.slots

    def limit_idle_transactions(self, seconds: float) -> None:
        self.database.idle_limit = seconds

    def _prepare(self, setup: Setup, tx: Connection | None) -> bool:
        with self.database.connection() as connection:
            _refuse_shadowing(connection.execute(QUERIES.shadows.encode()).fetchall())
            is_current = not self._pending(connection)
        if not is_current:
            migrate(self.database, self._pending)
        with self.database.transaction(timeout=None) as connection:
            sql = session(connection)

            def lock() -> None:
                sql(QUERIES.lock_setup)

            self._id = sql(QUERIES.store_id)[0][0]
            setup(sql, lock)
        return True

    def _pending(self, connection: OwnConnection) -> list[str]:
        sql = session(connection)
        return self.pending_migrations(sql(QUERIES.version)[0][0] if sql(QUERIES.exists) else 0, MIGRATIONS)

    def grant(self, grants: Sequence[Grant]) -> None:
        if grants:
            grant(self.database, grants)

    def migration_script(self, grants: Sequence[Grant]) -> str:
        with self.database.connection() as connection:
            return script(connection, self._pending(connection), grants)

    def exists(self) -> bool:
        with self.database.connection() as connection:
            return not self._pending(connection)

    def is_outdated(self) -> bool:
        with self.database.connection() as connection:
            return 0 < len(self._pending(connection)) < len(MIGRATIONS)

    def append(self, chunks: Iterable[Sequence[Outgoing]]) -> Accepted:
        remaining = iter(chunks)
        first = list(itertools.islice(remaining, 2))
        if len(first) == 1:
            accepted = self._append_one(first[0])
        else:
            accepted, offset = Accepted(), 0
            with self.database.transaction(_SEND_TIMEOUT) as connection:
                for chunk in itertools.chain(first, remaining):
                    accepted.extend(run_now(self.enqueue(PsycopgConnection(connection), chunk)), offset)
                    offset += len(chunk)
        self.notify()
        return accepted

    def _append_one(self, chunk: Sequence[Outgoing]) -> Accepted:
        # An idle connection may have died long ago. The ids are fixed, so a retry stores no duplicates.
        connected = False
        try:
            with self.database.connection(_SEND_TIMEOUT) as connection:
                connected = True
                return run_now(self.enqueue(PsycopgConnection(connection), chunk))
        except StoreUnavailable:
            if not connected:
                raise
        with self.database.connection(_SEND_TIMEOUT) as connection:
            return run_now(self.enqueue(PsycopgConnection(connection), chunk))

    async def check(self, tx: Connection) -> None:
        if tx.dialect != "postgresql":
            raise self.foreign_transaction()
        if tx.raw in self._checked:
            return
        # Two steps, since calling a function that is not there would abort the caller's transaction.
        has_store = await tx.fetch(QUERIES.has_function, ["postroad.store_id()"])
        if not has_store or not (found := await tx.fetch(_IS_STORE, [self._id])):
            raise self.foreign_transaction()
        _refuse_shadowing(found)
        with suppress(TypeError):  # Some drivers' connections do not support weak references.
            self._checked.add(tx.raw)

    async def enqueue(
        self, tx: Connection, messages: Sequence[Outgoing], newest_subscription: int = 0
    ) -> Accepted:
        payload = messages_text(messages)
        rows = await tx.fetch(QUERIES.enqueue, [payload, newest_subscription])
        verdicts, any_limit = _decode_answer(rows[0][0])
        accepted = Accepted(any_limit=any_limit)
        for index, verdict in verdicts.items():
            if verdict != "new":
                (accepted.repeats if verdict == "repeat" else accepted.conflicts).append(index)
        return accepted

    @asynccontextmanager
    async def atomic(self, tx: Connection) -> AsyncIterator[None]:
        keep, undo = "release postroad_send", ["rollback to postroad_send", "release postroad_send"]
        try:
            await tx.fetch("savepoint postroad_send")
        except Exception as error:
            if sqlstate(error) != _NO_TRANSACTION:
                raise
            keep, undo = "commit", ["rollback"]
            await tx.fetch("begin")
        try:
            yield
        except BaseException:
            for statement in undo:
                await tx.fetch(statement)
            raise
        await tx.fetch(keep)

    @contextmanager
    def own_transaction(self, writes: bool = True) -> Iterator[Connection]:
        with self.database.transaction(_SEND_TIMEOUT) as connection:
            yield PsycopgConnection(connection)

    async def with_id(self, tx: Connection, id: str) -> list[SentMessage]:
        return [SentMessage(*row) for row in await tx.fetch(QUERIES.with_id, [id])]

    async def withdraw(self, tx: Connection, withdrawal: Withdrawal, is_preview: bool = False) -> list[int]:
        rows = await tx.fetch(QUERIES.withdraw, [json_text(withdrawal), "preview" if is_preview else "apply"])
        return msgspec.json.decode(rows[0][0], type=list[int])

    def with_work(self, subscriptions: Sequence[int]) -> list[int]:
        with self.database.connection() as connection:
            return [
                id for (id,) in connection.execute(QUERIES.with_work.encode(), [array_text(subscriptions)])
            ]

    def _claim(self, subscription: int, request: ClaimRequest) -> list[Delivery]:
        worker, token, batches, size, looks_ahead, *limits = request
        arguments = [subscription, worker, token, batches, size, LEASE, looks_ahead, *limits]
        with self.database.connection() as connection:
            try:
                rows = connection.execute(CLAIM, arguments, binary=True).fetchall()
            except LockNotAvailable:
                return []
        return list(itertools.starmap(Delivery, rows))

    def read_state(self, subscription: int, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]:
        with self.database.connection() as connection:
            arguments = [subscription, json_text(wanted)]
            return connection.execute(QUERIES.read_state.encode(), arguments, binary=True).fetchall()

    def transaction(
        self, db: HandlerConnection, worker: int, claim: int, isolation: Isolation | None
    ) -> Transaction:
        assert isinstance(db, PostgresHandlerConnection)
        return PostgresTransaction(db, self.database, transaction_name(worker, claim), isolation)

    def commit(self, settlements: Sequence[Settlement]) -> None:
        is_one_statement = len(settlements) == 1 and not (
            settlements[0].outgoing or settlements[0].withdrawals
        )
        database, worker = self.database, settlements[0].worker
        with database.connection() if is_one_statement else database.transaction(worker=worker) as connection:
            for settlement in settlements:
                for withdrawal in settlement.withdrawals:
                    connection.execute(QUERIES.withdraw.encode(), [json_text(withdrawal), "confirm"])
                for chunk in chunked(settlement.outgoing):
                    run_now(self.enqueue(PsycopgConnection(connection), chunk))
                connection.execute(QUERIES.settle.encode(), settle_arguments(settlement))

    def is_response_lost(self, awaited: PendingResponse, worker: int, claim: int) -> bool:
        return is_response_lost(self.address, awaited, transaction_name(worker, claim))

    def is_transient(self, error: BaseException) -> bool:
        code = sqlstate(error) or ""
        # An earlier run may have prepared the statement for a table of the same name in another schema.
        has_stale_plan = code == _NOT_SUPPORTED and "cached" in describe(error)
        return code.startswith(_TRANSIENT) or has_stale_plan

    def notify(self, is_committed: bool = True) -> None:
        if is_committed:
            self._notifier.send()
        else:
            self._notifier.send_soon()

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        self._notifier.listen(wake, stop)

    def vacuum(self) -> None:
        # Autovacuum runs once a minute, and by then dead rows at the head of the queue slow every claim.
        with self.database.connection(timeout=600) as connection:
            for (table,) in session(connection)(QUERIES.bloated):
                connection.execute(f"vacuum (skip_locked) postroad.{table}".encode())

    def close(self) -> None:
        self._notifier.finish()
        self.database.close()


def _refuse_shadowing(found: Rows) -> None:
    if found[0][0]:
        raise StoreError(
            "the role is named postroad, so its search_path begins with the store's schema, and the "
            "application's SQL could reach Postroad's tables instead of its own: run `alter role postroad "
            "set search_path = public` and reconnect, or use another role"
        )
