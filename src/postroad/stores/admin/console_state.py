"""Short-lived values that the processes of a console share. Each call is a transaction of its own."""

from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)


class ConsoleState:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> str | None:
        with self._database.reading() as sql:
            return next((value for (value,) in sql(QUERIES.get, name=name)), None)

    def starting_with(self, word: str) -> list[str]:
        """The values whose name is this word, a space and more."""
        with self._database.reading() as sql:
            return [value for (value,) in sql(QUERIES.starting_with, start=f"{word} ", end=f"{word}!")]

    def add(self, name: str, value: str, seconds: float) -> bool:
        """Set the value unless there is one, and return whether this call has set it."""
        with self._database.writing() as sql:
            return bool(sql(QUERIES.add, name=name, value=value, seconds=seconds))

    def set(self, name: str, value: str, seconds: float) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.set, name=name, value=value, seconds=seconds)

    def delete(self, name: str) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.delete, name=name)
