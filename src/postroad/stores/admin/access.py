"""`Store.admin`, which hands out the administrative operations on one connection or in one transaction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from postroad.core.address import Dialect
from postroad.stores.admin.actions import ActionReader, ActionWriter
from postroad.stores.admin.dead_letters import DeadLetterReader, DeadLetterWriter
from postroad.stores.admin.messages import MessageReader, MessageWriter
from postroad.stores.admin.monitoring import MonitoringReader
from postroad.stores.admin.pattern_state import PatternStateReader, PatternStateWriter
from postroad.stores.admin.queues import QueueReader
from postroad.stores.admin.schedules import ScheduleReader, ScheduleWriter
from postroad.stores.admin.subscriptions import SubscriptionReader, SubscriptionWriter
from postroad.stores.sql import Database, Queries, Send, Session

QUERIES = Queries(__file__)


class AdminReader:
    """Queries on one connection, grouped by concern. Each sees what was committed when it began."""

    def __init__(self, sql: Session) -> None:
        self._sql = sql
        self.subscriptions = SubscriptionReader(sql)
        self.messages = MessageReader(sql)
        self.queues = QueueReader(sql)
        self.dead_letters = DeadLetterReader(sql)
        self.pattern_state = PatternStateReader(sql)
        self.monitoring = MonitoringReader(sql)
        self.actions = ActionReader(sql)
        self.schedules = ScheduleReader(sql)

    def now(self) -> float:
        """The store's clock. Like every time in these records, it is in seconds since the epoch."""
        return float(self._sql(QUERIES.now)[0][0])


class AdminTransaction(AdminReader):
    """The same queries, and changes that commit together."""

    def __init__(self, sql: Session, send: Send, dialect: Dialect) -> None:
        super().__init__(sql)
        self.subscriptions: SubscriptionWriter = SubscriptionWriter(sql)
        self.messages: MessageWriter = MessageWriter(sql, dialect)
        self.dead_letters: DeadLetterWriter = DeadLetterWriter(sql)
        self.pattern_state: PatternStateWriter = PatternStateWriter(sql)
        self.actions: ActionWriter = ActionWriter(sql)
        self.schedules: ScheduleWriter = ScheduleWriter(sql, send)


class Admin:
    def __init__(self, database: Database, on_commit: Callable[[], None]) -> None:
        self._database = database
        self._on_commit = on_commit

    @contextmanager
    def reader(self) -> Iterator[AdminReader]:
        """Borrow a connection for queries. It takes no lock that would block a worker."""
        if self._database.dialect == "sqlite":
            with self._database.reading() as sql:
                yield AdminReader(sql)
        else:
            # The planner settings are local to a transaction, so a pooler's other clients never get them.
            with self._database.writing() as sql:
                sql(QUERIES.force_index_scans)
                yield AdminReader(sql)

    @contextmanager
    def transaction(self) -> Iterator[AdminTransaction]:
        """Commit when the block ends and wake the workers, or roll back if it raises."""
        with self._database.sending() as (sql, send):
            yield AdminTransaction(sql, send, self._database.dialect)
        self._on_commit()
