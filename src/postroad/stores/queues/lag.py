"""How far behind each subscription is, now and minute by minute."""

from postroad.stores.sql import Database, Queries, Session

QUERIES = Queries(__file__)

KEPT_MINUTES = 7 * 24 * 60
_NOTICEABLE = 1.0  # less is not recorded, so a bus that keeps up writes nothing


class Lag:
    def __init__(self, database: Database) -> None:
        self._database = database

    def sample(self) -> None:
        """Record each subscription's lag, if it is the worst of this minute."""
        with self._database.reading() as sql:
            samples = [(int(now // 60), id, lag(sql, id)) for id, now in sql(QUERIES.subscriptions)]
        if behind := sorted(sample for sample in samples if sample[2] >= _NOTICEABLE):
            with self._database.writing() as sql:
                for minute, id, seconds in behind:
                    sql(QUERIES.record, minute=minute, id=id, seconds=seconds)
                sql(QUERIES.forget, minute=minute - KEPT_MINUTES)


def lag(sql: Session, subscription: int) -> float:
    """The age in seconds of the oldest message that is ready, running or awaiting a retry."""
    return max(0.0, float(sql(QUERIES.lag, id=subscription)[0][0] or 0))
