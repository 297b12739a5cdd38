"""Deletes what is finished and past its retention, in steps too small to hold anyone up."""

from collections.abc import Iterator

from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

STEP = 1000


def prune(store: Store, after: int = 0) -> Iterator[int]:
    """Prune the log from `after` on. Each step is a transaction, and yields how far the log is done."""
    with store.reading() as sql:
        cutoff = sql(QUERIES.cutoff)[0][0]
    if cutoff is None:
        return
    while last := _last_old_message(store, after, cutoff):
        with store.writing() as sql:
            deleted = sql(QUERIES.delete_finished, after=after, last=last, cutoff=cutoff)
            for query in QUERIES.delete_failures, QUERIES.delete_actions:
                sql(query, messages=[seq for (seq,) in deleted])
        after = last
        yield after
    while _has_expired_state(store):
        with store.writing() as sql:
            sql(QUERIES.delete_state, step=STEP)
        yield after
    _fold_tallies(store, cutoff)


def _last_old_message(store: Store, after: int, cutoff: float) -> int | None:
    with store.reading() as sql:
        rows = sql(QUERIES.next_messages, after=after, step=STEP)
    return max((seq for seq, accepted_at in rows if accepted_at < cutoff), default=None)


def _has_expired_state(store: Store) -> bool:
    with store.reading() as sql:
        return bool(sql(QUERIES.expired_state))


def _fold_tallies(store: Store, cutoff: float) -> None:
    names = ("subscription", "handled", "filtered", "failed", "dead", "seconds")
    with store.writing() as sql:
        for row in sql(QUERIES.take_old_tallies, cutoff=cutoff):
            sql(QUERIES.add_to_total, **dict(zip(names, row, strict=True)))
