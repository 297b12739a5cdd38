"""Locks that let one worker at a time read from a server that has no locks of its own."""

from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)


class SourceLocks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def acquire(self, name: str, worker: int) -> int | None:
        """Return how many workers in a row have died with the lock, or None if a live one has it."""
        with self._database.writing() as sql:
            return next((count for (count,) in sql(QUERIES.acquire, name=name, worker=worker)), None)

    def release(self, name: str, worker: int) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.release, name=name, worker=worker)
