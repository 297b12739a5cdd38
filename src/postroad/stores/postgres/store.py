"""The PostgreSQL store."""

import itertools
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event
from typing import Any

import msgspec

from postroad.core.address import Address
from postroad.core.coroutines import run_now
from postroad.core.delivery import Delivery
from postroad.core.errors import ClaimLost, StoreUnavailable
from postroad.core.outgoing import Outgoing
from postroad.core.settlement import Settlement
from postroad.core.state import StateRow
from postroad.drivers.protocol import Awaited, CommitRefused, Connection, sqlstate
from postroad.drivers.psycopg import OwnConnection, PsycopgConnection
from postroad.stores.chunks import chunked
from postroad.stores.postgres.database import CLAIM_LOST, Database, session, transaction_name
from postroad.stores.postgres.hints import Hints
from postroad.stores.postgres.presence import Heartbeats
from postroad.stores.postgres.silence import owes_no_answer
from postroad.stores.protocol import LEASE, LOOKAHEAD, MAX_CLAIM_BYTES, RATE_BURST, Accepted, Setup, Store
from postroad.stores.sql import Queries, Session, json_text, scripts

QUERIES = Queries(__file__)
MIGRATIONS = scripts(Path(__file__).parent / "migrations")

_GUARD_IS_GONE = "34000"
_NO_TRANSACTION = "25P01"
# Lost connections, deadlocks, a full disk, a server that is shutting down or has become a standby.
_TROUBLE = ("08", "25006", "40001", "40P01", "53", "55P03", "57P", "58")
_SEND_PATIENCE = 60.0  # a send waits for any open transaction that has sent the same id

_decode_answer = msgspec.json.Decoder(tuple[dict[int, str], bool]).decode


class PostgresStore(Store):
    def __init__(self, address: Address) -> None:
        self.address = address
        self._database = Database(address)
        self.presence = Heartbeats(self._database)
        self._id = ""
        self._checked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._hints = Hints(self._database)

    def prepare(self, setup: Setup, tx: Connection | None = None) -> bool:
        with self._database.connection() as connection:
            is_behind = bool(self._pending(connection))
        with self._database.transaction(patience=None) as connection:
            sql = session(connection)

            def lock() -> None:
                sql(QUERIES.lock_setup)

            if is_behind:
                lock()
                self._migrate(connection)
            self._id = sql(QUERIES.store_id)[0][0]
            setup(sql, lock)
        return True

    def _pending(self, connection: OwnConnection) -> list[str]:
        sql = session(connection)
        return self.pending_migrations(sql(QUERIES.version)[0][0] if sql(QUERIES.exists) else 0, MIGRATIONS)

    def exists(self) -> bool:
        with self._database.connection() as connection:
            return not self._pending(connection)

    def _migrate(self, connection: OwnConnection) -> None:
        if pending := self._pending(connection):
            for script in pending + scripts(Path(__file__).parent / "routines"):
                connection.execute(script.encode())
            session(connection)(QUERIES.set_version, version=len(MIGRATIONS))

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._database.connection() as connection:
            yield session(connection)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._database.transaction(idle_limit=self.idle_limit) as connection:
            yield session(connection)

    def append(self, chunks: Iterable[Sequence[Outgoing]]) -> Accepted:
        remaining = iter(chunks)
        first = list(itertools.islice(remaining, 2))
        if len(first) == 1:
            accepted = self._append_one(first[0])
        else:
            accepted, offset = Accepted(), 0
            with self._database.transaction(_SEND_PATIENCE) as connection:
                for chunk in itertools.chain(first, remaining):
                    accepted.extend(run_now(self.enqueue(PsycopgConnection(connection), chunk)), offset)
                    offset += len(chunk)
        self.hint()
        return accepted

    def _append_one(self, chunk: Sequence[Outgoing]) -> Accepted:
        # An idle connection may have died long ago. The ids are fixed, so a second try doubles nothing.
        connected = False
        try:
            with self._database.connection(_SEND_PATIENCE) as connection:
                connected = True
                return run_now(self.enqueue(PsycopgConnection(connection), chunk))
        except StoreUnavailable:
            if not connected:
                raise
        with self._database.connection(_SEND_PATIENCE) as connection:
            return run_now(self.enqueue(PsycopgConnection(connection), chunk))

    async def check(self, tx: Connection) -> None:
        if tx.dialect != "postgresql":
            raise self.foreign_transaction()
        if tx.raw in self._checked:
            return
        # Two steps, since calling a function that is not there would abort the caller's transaction.
        if not await tx.fetch(QUERIES.has_function, ["postroad.store_id()"]) or not await tx.fetch(
            QUERIES.is_store, [self._id]
        ):
            raise self.foreign_transaction()
        with suppress(TypeError):  # not every driver's connection takes a weak reference
            self._checked.add(tx.raw)

    async def enqueue(
        self, tx: Connection, messages: Sequence[Outgoing], newest_subscription: int = 0
    ) -> Accepted:
        payload = json_text(messages[0] if len(messages) == 1 else messages)
        rows = await tx.fetch(QUERIES.enqueue, [payload, newest_subscription])
        verdicts, any_limit = _decode_answer(rows[0][0])
        accepted = Accepted(any_limit=any_limit)
        for index, verdict in verdicts.items():
            if verdict != "new":
                (accepted.repeats if verdict == "repeat" else accepted.conflicts).append(index)
        return accepted

    @asynccontextmanager
    async def as_one(self, tx: Connection) -> AsyncIterator[None]:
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

    def with_work(self, subscriptions: Sequence[int]) -> list[int]:
        with self._database.connection() as connection:
            return [id for (id,) in connection.execute(QUERIES.with_work.encode(), [_array(subscriptions)])]

    def claim(
        self, subscription: int, worker: int, token: int, lanes: int, size: int, looks_ahead: bool = True
    ) -> list[Delivery]:
        lookahead = LOOKAHEAD if looks_ahead else 0
        arguments = [subscription, worker, token, lanes, size, LEASE, lookahead, MAX_CLAIM_BYTES, RATE_BURST]
        with self._database.connection() as connection:
            rows = connection.execute(QUERIES.claim.encode(), arguments, binary=True).fetchall()
        return list(itertools.starmap(Delivery, sorted(rows)))

    def read_state(self, subscription: int, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]:
        with self._database.connection() as connection:
            arguments = [subscription, json_text(wanted)]
            return connection.execute(QUERIES.read_state.encode(), arguments, binary=True).fetchall()

    def turn_to_write(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def guard(self, tx: Connection, worker: int, claim: int) -> None:
        await tx.fetch(QUERIES.guard, [transaction_name(worker, claim)])

    async def settle(self, tx: Connection, settlement: Settlement) -> None:
        try:
            await self._settle(tx, settlement, guarded=True)
        except Exception as error:
            if sqlstate(error) == CLAIM_LOST:
                raise ClaimLost from None
            if sqlstate(error) == _GUARD_IS_GONE:
                raise CommitRefused from None
            raise

    async def _settle(self, tx: Connection, settlement: Settlement, guarded: bool) -> None:
        for chunk in chunked(settlement.outgoing):
            await self.enqueue(tx, chunk)
        effects = None
        if settlement.writes or settlement.wakes or settlement.cancelled:
            cleared, writes = settlement.net_writes()
            effects = json_text(
                {
                    "cleared": cleared,
                    "writes": writes,
                    "wakes": settlement.wakes,
                    "cancelled": settlement.cancelled,
                }
            )
        await tx.fetch(
            QUERIES.settle,
            [
                settlement.subscription,
                settlement.worker,
                _array(settlement.finished),
                _array(settlement.finished_claims),
                _array([outcome.message for outcome in settlement.outcomes]),
                json_text({outcome.message: outcome for outcome in settlement.outcomes}),
                effects,
                json_text(settlement.keys),
                json_text(settlement.handled_types) if settlement.handled_types else None,
                json_text(settlement.tally),
                guarded,
            ],
        )

    def commit(self, settlements: Sequence[Settlement]) -> None:
        is_one_statement = len(settlements) == 1 and not settlements[0].outgoing
        database, worker = self._database, settlements[0].worker
        with database.connection() if is_one_statement else database.transaction(worker=worker) as connection:
            for settlement in settlements:
                run_now(self._settle(PsycopgConnection(connection), settlement, guarded=False))

    def owes_no_answer(self, awaited: Awaited, worker: int, claim: int) -> bool:
        return owes_no_answer(self.address, awaited, transaction_name(worker, claim))

    def is_trouble(self, error: BaseException) -> bool:
        return (sqlstate(error) or "").startswith(_TROUBLE)

    def hint(self, is_committed: bool = True) -> None:
        if is_committed:
            self._hints.send()
        else:
            self._hints.send_soon()

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        self._hints.listen(wake, stop)

    def tidy(self) -> None:
        # Autovacuum comes once a minute, and by then dead rows have clogged the head of the line.
        with self._database.connection(patience=600) as connection:
            for (table,) in session(connection)(QUERIES.clogged):
                connection.execute(f"vacuum (skip_locked) postroad.{table}".encode())

    def close(self) -> None:
        self._hints.finish()
        self._database.close()


def _array(numbers: Sequence[int]) -> str:
    """An array as text, which is far quicker to make than through a driver's adapters."""
    return f"{{{json_text(numbers)[1:-1]}}}"
