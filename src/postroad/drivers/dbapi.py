"""Any sync DB-API connection, which is what SQLAlchemy and Django hold underneath."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from postroad.core.address import Dialect
from postroad.drivers.postgres import numbered
from postroad.drivers.protocol import Rows


class DbapiConnection:
    def __init__(self, dialect: Dialect, dbapi: Any, raw: Any = None, paramstyle: str = "format") -> None:
        self.dialect = dialect
        self.raw = dbapi if raw is None else raw
        self._dbapi = dbapi
        self._numbered = paramstyle == "numeric_dollar"

    def _cursor(self) -> Any:
        cursor = self._dbapi.cursor()
        if isinstance(cursor, sqlite3.Cursor):
            cursor.row_factory = None  # The connection's owner may have asked for rows as dicts.
        return cursor

    def execute(self, sql: str, parameters: Any = ()) -> Rows:
        cursor = self._cursor()
        try:
            cursor.execute(numbered(sql) if self._numbered else sql, parameters)
            return cursor.fetchall() if cursor.description else []
        finally:
            cursor.close()

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        cursor = self._cursor()
        try:
            cursor.executemany(sql, list(rows))
        finally:
            cursor.close()

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        return self.execute(sql, parameters)
