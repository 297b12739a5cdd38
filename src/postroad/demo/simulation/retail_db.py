"""Plain SQL access to the retailer's tables, which does not go through the bus."""

import sqlite3
from typing import Any, cast

from postroad import PostroadError
from postroad.core.address import Address
from postroad.demo.retail.database import Db, create_tables, sql

_TABLES = {
    "sqlite": "select 1 from sqlite_master",
    "postgresql": "select 1 from information_schema.tables "
    "where table_schema not in ('pg_catalog', 'information_schema')",
}


class RetailDatabase:
    def __init__(self, url: str) -> None:
        self.address = address = Address.of(url)
        try:
            self._db = _connect(address)
            self.is_empty = not self.rows(_TABLES[address.dialect])
        except Exception as error:
            raise PostroadError(f"cannot open {address}: {address.scrub(str(error))}") from None

    def create(self) -> None:
        if not self.is_empty:
            raise PostroadError(f"{self.address} already has tables: give the demo an empty database")
        create_tables(self._db)

    def rows(self, query: str, *values: object) -> list[Any]:
        return sql(self._db, query, *values)

    def number(self, query: str) -> int:
        return int(self.rows(query)[0][0] or 0)

    def close(self) -> None:
        self._db.close()


def _connect(address: Address) -> Db:
    if address.dialect == "sqlite":
        return sqlite3.connect(address.target, timeout=60, isolation_level=None)
    import psycopg

    return cast(
        Db, psycopg.connect(address.target, autocommit=True, prepare_threshold=None, connect_timeout=10)
    )
