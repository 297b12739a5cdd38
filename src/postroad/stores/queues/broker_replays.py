"""The store's side of a replay from a broker.

Like any backlog job, it keeps its subscription from claiming. It reserves a range of the log's numbers, and
stores its copies there. So they come before every message that arrives later. A message that was queued
earlier gives way to its copy.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from postroad.core.errors import StoreError
from postroad.core.messages.outgoing import Outgoing
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)

# Numbers to spare on both sides: for sends during the reservation, and for records since the size was taken.
_MARGIN = 1_000_000


class ReplayJob(NamedTuple):
    id: int
    subscription: int
    name: str
    since: float
    last: int | None  # the end of its range, once that is reserved


class BrokerReplays:
    def __init__(self, database: Database, on_finish: Callable[[], None]) -> None:
        self._database = database
        self._on_finish = on_finish

    def next_for(self, bus: str, worker: int) -> ReplayJob | None:
        """Only one of a bus's workers gets it. If two do for a moment, they store each copy once."""
        with self._database.reading() as sql:
            return next((ReplayJob(*row) for row in sql(QUERIES.next, bus=bus, worker=worker)), None)

    def reserve(self, job: ReplayJob, size: int) -> None:
        with self._database.writing() as sql:
            [(last,)] = sql(getattr(QUERIES, f"skip_{self._database.dialect}"), count=size + 2 * _MARGIN)
            sql(QUERIES.reserve, id=job.id, reached=last - size - _MARGIN, last=last)

    def add(self, job: ReplayJob, batch: Sequence[tuple[Outgoing, bool]]) -> None:
        """With each message goes whether intake has acknowledged it. If not, intake will queue it."""
        # The space marks it as no original, so that a replay from the log passes over it.
        scope = f" replay {job.id} "
        with self._database.writing() as sql:
            if not (locked := sql(QUERIES.lock, id=job.id)):
                return
            [(reached, last)] = locked
            rows = sql(QUERIES.stored, ids=[each.id for each, _ in batch], subscription=job.subscription)
            stored = {
                (id, channel, within): (number, is_ended) for id, channel, within, number, is_ended in rows
            }
            copies, originals = [], []
            for message, is_acknowledged in batch:
                copy = message.id, message.channel, scope + message.scope
                number, is_ended = stored.get((message.id, message.channel, message.scope), (None, False))
                is_live = not is_acknowledged if number is None else number > last
                if not (is_live or is_ended or copy in stored):
                    stored[copy] = 0, False
                    copies.append(msgspec.structs.replace(message, scope=copy[2]))
                    originals += [number] if number else []
            if reached + len(copies) > last:
                raise StoreError("the broker has more messages than the replay has reserved room for")
            changed = list(sql(QUERIES.drop_originals, subscription=job.subscription, messages=originals))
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
