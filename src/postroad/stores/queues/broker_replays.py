"""The store's side of a replay from a broker.

Like any backlog job, it keeps its subscription from claiming. It reserves a range of the log's numbers, and
stores its copies there. So they come before every message that arrives later. A message that was queued
earlier gives way to its copy.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from postroad.core.errors import StoreError
from postroad.core.messages.outgoing import Outgoing
from postroad.stores.queues.changes import record_changes
from postroad.stores.queues.erasure_lock import keep_erasures_out
from postroad.stores.queues.older_transactions import OlderTransactions
from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)

# Numbers to spare on both sides: for sends during the reservation, and for records since the size was taken.
_MARGIN = 1_000_000
_COPY = re.compile(r"^ replay \d+ ")  # how the scope of a copy begins


class ReplayJob(NamedTuple):
    id: int
    subscription: int
    name: str
    since: float
    last: int | None  # the end of its range, once that is reserved


class _Stored(NamedTuple):
    """An event in the log, or a replay's copy of it."""

    scope: str
    number: int
    is_ended: bool


class BrokerReplays:
    def __init__(self, database: Database, on_finish: Callable[[], None]) -> None:
        self._database = database
        self._on_finish = on_finish
        self._older = OlderTransactions(database.dialect)

    def next_for(self, bus: str, worker: int) -> ReplayJob | None:
        """Only one of a bus's workers gets it. If two do for a moment, they store each copy once."""
        with self._database.reading() as sql:
            return next((ReplayJob(*row) for row in sql(QUERIES.next, bus=bus, worker=worker)), None)

    def reserve(self, job: ReplayJob, size: int) -> None:
        with self._database.writing() as sql:
            if self._database.dialect == "postgresql":
                sql(QUERIES.lock_sequence)
            [(last,)] = sql(QUERIES.for_dialect("skip", self._database.dialect), count=size + 2 * _MARGIN)
            sql(QUERIES.reserve, id=job.id, reached=last - size - _MARGIN, last=last)

    def has_older_transactions(self, job: ReplayJob) -> bool:
        with self._database.reading() as sql:
            return self._older.are_open(sql, job.id, "replay")

    def unrelayed_channels(self, job: ReplayJob) -> list[str]:
        """Those with events from before the reservation that a relay has yet to publish."""
        with self._database.reading() as sql:
            return [channel for (channel,) in sql(QUERIES.unrelayed, last=job.last)]

    def add(self, job: ReplayJob, batch: Sequence[tuple[Outgoing, bool]]) -> None:
        """Each message is paired with whether intake has acknowledged it. If not, intake will queue it."""
        # A scope that starts with a space marks a copy, which a replay from the log skips.
        scope = f" replay {job.id} "
        with self._database.writing() as sql:
            keep_erasures_out(sql, self._database.dialect)
            if not (locked := sql(QUERIES.lock, id=job.id)):
                return
            [(reached, last)] = locked
            rows = sql(QUERIES.stored, ids=[each.id for each, _ in batch], subscription=job.subscription)
            stored = defaultdict[tuple[str, str, str], list[_Stored]](list)
            for id, channel, within, number, is_ended in rows:
                stored[id, channel, _COPY.sub("", within)].append(_Stored(within, number, is_ended))
            copies, replaced = [], []
            for message, is_acknowledged in batch:
                same = stored[message.id, message.channel, message.scope]
                is_live = any(each.number > last for each in same) if same else not is_acknowledged
                if not (is_live or any(each.is_ended or each.scope.startswith(scope) for each in same)):
                    copies.append(msgspec.structs.replace(message, scope=scope + message.scope))
                    replaced += [each.number for each in same]
                    same.append(_Stored(scope, 0, False))
            if reached + len(copies) > last:
                raise StoreError("the broker has more messages than the replay has reserved room for")
            changed = list(sql(QUERIES.drop_queued, subscription=job.subscription, messages=replaced))
            for number, each in enumerate(copies, reached + 1):
                sql(QUERIES.add_message, number=number, **msgspec.structs.asdict(each))
            bounds = {"subscription": job.subscription, "after": reached, "upto": reached + len(copies)}
            changed += sql(QUERIES.deliver, **bounds)
            record_changes(sql, job.subscription, changed)
            sql(QUERIES.advance, id=job.id, **bounds)

    def finish(self, job: ReplayJob) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.finish, id=job.id)
        self._on_finish()
