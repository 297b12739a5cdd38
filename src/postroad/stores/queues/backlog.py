"""Questions about unfinished messages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from postroad.core.messages.alerts import DEAD_CHANNEL
from postroad.core.messages.delivery import Reason, State
from postroad.core.runs.scope import Ending
from postroad.core.waits import VERSION_PREFIX, AnyWait, MessageWait, VersionWait, decode_wait
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Database, Queries, Session

QUERIES = Queries(__file__)

_WAKE_STEP = 2000

KnownVersions = Mapping[str, Mapping[int, int]]  # by type name, the version that each subscription declares


class UnfinishedDelivery(NamedTuple):
    type: str
    version: int
    body: bytes | None
    due_at: float | None
    id: str
    channel: str
    subscription: str | None
    state: State
    attempts: int
    reason: Reason | None
    error: str | None


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def is_busy(self, subscriptions: Sequence[int]) -> bool:
        """Whether anything is ready, running or awaiting a retry."""
        with self._database.reading() as sql:
            ids = list(subscriptions)
            # The first query is far cheaper to plan, and has the answer for as long as there is a backlog.
            return bool(
                sql(QUERIES.has_queued, ids=ids) or sql(QUERIES.is_busy, ids=ids, alerts=DEAD_CHANNEL)
            )

    def ending(self, subscription: int, message: int) -> Ending:
        with self._database.reading() as sql:
            rows = sql(QUERIES.ending, subscription=subscription, message=message)
        ending: Ending = rows[0][0] if rows else "had its turn"
        return ending

    def is_unfinished(self, message: int) -> bool:
        """Whether any subscription may yet run the message with this number."""
        with self._database.reading() as sql:
            return bool(sql(QUERIES.is_unfinished, message=message))

    def has_earlier_work(self, bus: str, wait: AnyWait, deadline: float) -> bool:
        """Whether a message that was accepted before the deadline may yet end the wait."""
        type_name = wait.type if isinstance(wait, MessageWait) else ""
        with self._database.reading() as sql:
            key = getattr(wait, "key", "")
            return bool(sql(QUERIES.earlier_work, bus=bus, type=type_name, key=key, deadline=deadline))

    def deliveries(self) -> list[UnfinishedDelivery]:
        """All of them with their bodies, oldest first. It is meant for small stores."""
        with self._database.reading() as sql:
            return [UnfinishedDelivery(*row) for row in sql(QUERIES.unfinished)]

    def next_due_time(self, subscriptions: Sequence[int]) -> float | None:
        """When the next timer, retry or rate limit runs out."""
        with self._database.reading() as sql:
            moment: float | None = sql(QUERIES.next_due_time, ids=list(subscriptions))[0][0]
        return moment

    def counts_by_state(self) -> dict[tuple[int, str], int]:
        """By subscription and state. They differ after any claim that changed something."""
        with self._database.reading() as sql:
            return {(id, state): count for id, state, count in sql(QUERIES.counts_by_state)}

    def wake_known_versions(self, known: KnownVersions) -> None:
        """Queue the messages that were newer than the code, now that a worker can read them."""
        with self._database.reading() as sql:
            readable = list(_readable(sql, known))
        for wait, subscription in readable:
            while self._wake_some(wait, subscription):
                pass

    def _wake_some(self, wait: VersionWait, subscription: int) -> bool:
        with self._database.writing() as sql:
            woken = sql(QUERIES.wake, awaits=wait.encode(), subscription=subscription, step=_WAKE_STEP)
            record_changes(sql, subscription, woken)
        return len(woken) == _WAKE_STEP


def _readable(sql: Session, known: KnownVersions) -> Iterator[tuple[VersionWait, int]]:
    after = VERSION_PREFIX
    while rows := sql(QUERIES.next_version_wait, after=after):
        wait = decode_wait(after := rows[0][0])
        assert isinstance(wait, VersionWait)
        if able := {id for id, declared in known.get(wait.type, {}).items() if declared >= wait.version}:
            yield from (
                (wait, id) for (id,) in sql(QUERIES.waiting_subscriptions, awaits=after) if id in able
            )
