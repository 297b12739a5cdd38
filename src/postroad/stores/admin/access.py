"""`Store.admin`, which hands out the administrative operations on one connection or in one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from postroad.core.address import Dialect
from postroad.core.messages.outgoing import Outgoing
from postroad.stores.admin.actions import ActionReader, ActionWriter
from postroad.stores.admin.console_state import ConsoleState
from postroad.stores.admin.dead_letters import DeadLetterReader, DeadLetterWriter
from postroad.stores.admin.deliveries import DeliveryWriter
from postroad.stores.admin.erasure import ErasureReader, ErasureWriter
from postroad.stores.admin.messages import MessageReader, MessageWriter
from postroad.stores.admin.monitoring import MonitoringReader
from postroad.stores.admin.pattern_state import PatternStateReader, PatternStateWriter
from postroad.stores.admin.queues import QueueReader
from postroad.stores.admin.schedules import ScheduleReader, ScheduleWriter
from postroad.stores.admin.subscriptions import NO_HANDLER_ID, SubscriptionReader, SubscriptionWriter
from postroad.stores.sql import Answer, Database, Queries, Send, Session
from postroad.stores.subscriptions.rekeying import lock_claims

QUERIES = Queries(__file__)


class AdminReader:
    """Queries on one connection, grouped by concern."""

    def __init__(self, sql: Session, dialect: Dialect) -> None:
        self._sql = sql
        self._dialect = dialect
        self.subscriptions = SubscriptionReader(sql)
        self.messages = MessageReader(sql)
        self.queues = QueueReader(sql)
        self.dead_letters = DeadLetterReader(sql)
        self.pattern_state = PatternStateReader(sql)
        self.monitoring = MonitoringReader(sql)
        self.actions = ActionReader(sql)
        self.schedules = ScheduleReader(sql)
        self.erasure = ErasureReader(sql, dialect)

    def force_index_scans(self) -> None:
        """The planner settings are local to a transaction, so a pooler's other clients never get them."""
        if self._dialect == "postgresql":
            self._sql(QUERIES.force_index_scans)

    def now(self) -> float:
        """The store's clock. Like every time in these records, it is in seconds since the epoch."""
        return float(self._sql(QUERIES.now)[0][0])


class _SnapshotReader(AdminReader):
    """Its clock stands still with its snapshot, so a slow report does not overstate an age."""

    def __init__(self, sql: Session, dialect: Dialect) -> None:
        super().__init__(sql, dialect)
        self._taken_at = super().now()

    def now(self) -> float:
        return self._taken_at


class AdminTransaction(AdminReader):
    """The same queries, and changes that commit together."""

    def __init__(self, sql: Session, send: Send, answer: Answer, dialect: Dialect) -> None:
        super().__init__(sql, dialect)
        self.subscriptions: SubscriptionWriter = SubscriptionWriter(sql, answer)
        self.messages: MessageWriter = MessageWriter(sql, dialect)
        self.dead_letters: DeadLetterWriter = DeadLetterWriter(sql)
        self.deliveries = DeliveryWriter(sql, dialect)
        self.pattern_state: PatternStateWriter = PatternStateWriter(sql, dialect)
        self.actions: ActionWriter = ActionWriter(sql)
        self.schedules: ScheduleWriter = ScheduleWriter(sql, send)
        self.erasure: ErasureWriter = ErasureWriter(sql, dialect)
        self._send = send

    def send(self, messages: Sequence[Outgoing]) -> None:
        if messages:
            self._send(messages)

    def serialise(self) -> None:
        """Wait for any other transaction that has called this, and keep later ones waiting until the end."""
        lock_claims(self._sql, self._dialect, NO_HANDLER_ID)  # No worker claims for that id.


class Admin:
    def __init__(self, database: Database, on_commit: Callable[[], None]) -> None:
        self._database = database
        self._on_commit = on_commit
        self.console_state = ConsoleState(database)

    @contextmanager
    def reader(self) -> Iterator[AdminReader]:
        """Borrow a connection for queries. It takes no lock that would block a worker.

        They share one snapshot, so a report neither misses a message that moves nor counts it twice.
        """
        with self._database.snapshot() as sql:
            reader = _SnapshotReader(sql, self._database.dialect)
            reader.force_index_scans()
            yield reader

    @contextmanager
    def transaction(self) -> Iterator[AdminTransaction]:
        """Commit when the block ends and wake the workers, or roll back if it raises."""
        with self._database.sending() as (sql, send, answer):
            yield AdminTransaction(sql, send, answer, self._database.dialect)
        self._on_commit()
