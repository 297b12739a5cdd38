"""Deletes what is finished and past its retention, in steps too small to hold anyone up."""

from collections.abc import Iterator

from postroad.stores.log.conversations import Updating
from postroad.stores.log.key_aliases import restore_needed
from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)

STEP = 1000


class Pruning:
    def __init__(self, database: Database, updating: Updating) -> None:
        self._database = database
        self._updating = updating

    def prune(self, after: int = 0) -> Iterator[int]:
        """Prune the log from `after` on. Each step is a transaction, and yields how far the log is done."""
        with self._database.reading() as sql:
            cutoff = sql(QUERIES.cutoff)[0][0]
        if cutoff is None:
            return
        while last := self._last_old_message(after, cutoff):
            with self._database.writing() as sql:
                deleted = sql(QUERIES.delete_finished, after=after, last=last, cutoff=cutoff)
                for query in QUERIES.delete_failures, QUERIES.delete_actions, QUERIES.delete_outcomes:
                    sql(query, messages=[seq for seq, _ in deleted])
                sql(QUERIES.index_effects, messages=[seq for seq, _ in deleted])
                if ids := list({id for _, id in deleted if id}):
                    sql(QUERIES.delete_correlated, ids=ids, after=after, last=last)
            after = last
            yield after
        while self._has_expired_state():
            with self._database.writing() as sql:
                deleted = sql(QUERIES.delete_state, step=STEP)
                restore_needed(sql, [(key, place, alias) for key, place, alias in deleted if alias])
            yield after
        while self._has_old_updates(cutoff):
            with self._updating(True) as sql:
                sql(QUERIES.delete_updates, cutoff=cutoff, step=STEP)
            yield after
        with self._database.writing() as sql:
            sql(QUERIES.delete_tenant_rates)
            sql(QUERIES.delete_console_state)
            sql(QUERIES.delete_erased_blobs, cutoff=cutoff)
        self._fold_statistics(cutoff)

    def erase_all(self) -> None:
        """Leave the store as it was when it was new. The application's own tables are not touched."""
        with self._database.writing() as sql:
            for (table,) in sql(QUERIES.for_dialect("tables", self._database.dialect)):
                sql(f"delete from postroad.{table}")
        with self._updating(True) as sql:
            sql("delete from postroad.conversation_update")

    def _last_old_message(self, after: int, cutoff: float) -> int | None:
        with self._database.reading() as sql:
            rows = sql(QUERIES.next_messages, after=after, step=STEP)
        return max((seq for seq, accepted_at in rows if accepted_at < cutoff), default=None)

    def _has_expired_state(self) -> bool:
        with self._database.reading() as sql:
            return bool(sql(QUERIES.expired_state))

    def _has_old_updates(self, cutoff: float) -> bool:
        with self._updating(False) as sql:
            return bool(sql(QUERIES.old_updates, cutoff=cutoff))

    def _fold_statistics(self, cutoff: float) -> None:
        names = ("subscription", "minute", "handled", "filtered", "failed", "dead", "seconds")
        with self._database.writing() as sql:
            for row in sql(QUERIES.take_old_statistics, cutoff=cutoff):
                sql(QUERIES.add_to_total, **dict(zip(names, row, strict=True)))
