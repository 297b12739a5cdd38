"""Changes to a whole backlog, made in small steps that survive a crash.

A job *replays* events from the log, *releases* commands to their channel's next handler, or *removes*
what an ended subscription left. While it lasts, the subscriptions it touches claim nothing. So a live
message is still queued when a replay reaches it, and is neither doubled nor handled early.
"""

import math
import time
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from postroad.core.address import Dialect
from postroad.core.messages import topics
from postroad.stores.queues.changes import record_changes
from postroad.stores.queues.erasure_lock import keep_erasures_out
from postroad.stores.queues.older_transactions import OlderTransactions
from postroad.stores.sql import Database, Queries, Session

QUERIES = Queries(__file__)

STEP = 2000

Verb: TypeAlias = Literal["replay", "release", "remove", "from broker"]  # `broker_replays` does the last


class _Job(NamedTuple):
    id: int
    subscription: int
    verb: Verb
    channel: str | None
    since: float
    until: float
    reached: int
    last: int | None  # None until every message that the job must see is there


def create(
    sql: Session,
    verb: Verb,
    subscription: int,
    channel: str | None = None,
    since: float = 0.0,
    until: float = math.inf,
) -> None:
    sql(QUERIES.create, subscription=subscription, verb=verb, channel=channel, since=since, until=until)


class BacklogJobs:
    """Needs no application code, and any number may work on one store at once."""

    def __init__(self, database: Database, on_finish: Callable[[], None]) -> None:
        self._database = database
        self._on_finish = on_finish
        self._older = OlderTransactions(database.dialect)

    def work(self, seconds: float) -> bool:
        """Work for up to about this long. Returns whether nothing is left."""
        deadline = time.monotonic() + seconds
        while jobs := self._pending():
            if time.monotonic() > deadline:
                return False
            has_moved = [self._step(job) for job in jobs]
            time.sleep(0.001 if any(has_moved) else 0.05)
        return True

    def _pending(self) -> list[_Job]:
        with self._database.reading() as sql:
            return [_Job(*row) for row in sql(QUERIES.pending)]

    def _step(self, job: _Job) -> bool:
        if job.last is None and not self._may_begin(job):
            return False
        with self._database.writing() as sql:
            if job.last is None:
                sql(QUERIES.begin, id=job.id)
                return True
            walk = QUERIES.next_in_log if job.verb == "replay" else QUERIES.next_in_backlog
            [(upto,)] = sql(walk, reached=job.reached, last=job.last, step=STEP)
            if upto is None:
                _finish(sql, job, self._database.dialect)
            elif sql(QUERIES.advance, id=job.id, reached=job.reached, upto=upto):  # unless another was first
                keep_erasures_out(sql, self._database.dialect)
                _STEPS[job.verb](sql, job, upto)
        if upto is None:
            self._on_finish()
        return True

    def _may_begin(self, job: _Job) -> bool:
        with self._database.reading() as sql:
            if self._older.are_open(sql, job.id, job.verb):
                return False
            # A running message may be moving to a detour's filter, and a replay would then queue it again.
            moves = job.verb == "release" or (
                job.verb == "replay" and sql(QUERIES.detour, id=job.subscription)
            )
            return not moves or not sql(QUERIES.is_running, subscription=job.subscription)


def _replay(sql: Session, job: _Job, upto: int) -> None:
    routes = sql(QUERIES.routes, subscription=job.subscription)
    channels = [
        channel
        for (channel,) in sql(QUERIES.channels, reached=job.reached, upto=upto)
        if any(topics.matches(topic, channel) for topic, _ in routes)
    ]
    if channels:
        rekeys = routes[0][1]
        replayed = list(sql(QUERIES.replay, **job._asdict(), upto=upto, channels=channels, rekeys=rekeys))
        for original, edit in _latest_edits(sql, job.subscription, [seq for seq, _ in replayed]).items():
            # The edit takes the original's place, unless it is unfinished and so has a place already.
            for query in (QUERIES.replay_edit, QUERIES.drop_original):
                replayed += sql(
                    query, subscription=job.subscription, original=original, edit=edit, rekeys=rekeys
                )
        record_changes(sql, job.subscription, replayed)
        if messages := [seq for seq, _ in replayed]:  # They get new outcomes.
            sql(QUERIES.forget_outcomes, subscription=job.subscription, messages=messages)
            sql(QUERIES.backdate_routes, subscription=job.subscription, first=min(messages))


def _latest_edits(sql: Session, subscription: int, messages: list[int]) -> dict[int, int]:
    """For each of these that an operator has edited, the last of its edits of edits."""
    if not messages:
        return {}
    edits: dict[int, int] = dict(map(tuple, sql(QUERIES.edits, subscription=subscription, messages=messages)))
    later = _latest_edits(sql, subscription, list(edits.values()))
    return {original: later.get(edit, edit) for original, edit in edits.items()}


def _release(sql: Session, job: _Job, upto: int) -> None:
    if commands := sql(QUERIES.commands, **job._asdict(), upto=upto):
        for query in (QUERIES.drop_copies, QUERIES.release):
            sql(query, **job._asdict(), messages=[message for message, _ in commands])
        record_changes(sql, job.subscription, commands)


def _remove(sql: Session, job: _Job, upto: int) -> None:
    for query in (QUERIES.record_removed, QUERIES.remove):
        sql(query, **job._asdict(), upto=upto)


def _finish(sql: Session, job: _Job, dialect: Dialect) -> None:
    if job.verb == "remove":
        if sql(QUERIES.remove_state, subscription=job.subscription, step=STEP):
            return
        if dialect == "postgresql":
            sql(QUERIES.remove_batches, subscription=job.subscription)
        for table in ("queue_change", "queue_state", "subqueue", "statistics", "schedule"):
            sql(QUERIES.remove_from.format(table=table), subscription=job.subscription)
    sql(QUERIES.finish, id=job.id)


_STEPS = {"replay": _replay, "release": _release, "remove": _remove}
