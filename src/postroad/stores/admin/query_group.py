"""The base class of each group of administrative operations."""

from collections.abc import Callable
from itertools import starmap
from typing import Any, TypeVar

from postroad.stores.sql import Session

Record = TypeVar("Record")

AFTER_ALL = 2**62  # greater than any message number, queue position or action id


class QueryGroup:
    def __init__(self, sql: Session) -> None:
        self._sql = sql

    def _records(self, record: Callable[..., Record], query: str, /, **parameters: object) -> list[Record]:
        """The query must select its columns in the order of the record's fields."""
        return list(starmap(record, self._sql(query, **parameters)))

    def _column(self, query: str, /, **parameters: object) -> list[Any]:
        return [value for (value,) in self._sql(query, **parameters)]

    def _mapping(self, query: str, /, **parameters: object) -> dict[Any, Any]:
        return dict(map(tuple, self._sql(query, **parameters)))

    def _distinct(self, query: str, /, **parameters: object) -> list[str]:
        """List an index's distinct values without scanning it. The query gives the first one past `after`."""
        values = [""]
        while following := self._column(query, after=values[-1], **parameters):
            values += following
        return values[1:]
