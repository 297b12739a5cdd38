"""The retailer's own tables, which share a database with the bus.

Your own application would name its driver directly, as in `db: psycopg.Connection`. The demo runs on both
SQLite and PostgreSQL, so it chooses `Db` here.
"""

import os
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not os.environ.get("POSTROAD_STORE", "").startswith("postgres"):
    from sqlite3 import Connection as Db
else:
    from psycopg import Connection as Db

__all__ = ["Db", "create_tables", "sql"]


def sql(db: Db, statement: str, *values: object) -> list[Any]:
    """Run a statement with `?` for its values, and return its rows."""
    marker = "?" if isinstance(db, sqlite3.Connection) else "%s"
    cursor = db.execute(statement.replace("?", marker), values)
    return cursor.fetchall() if cursor.description else []


def create_tables(db: Db) -> None:
    for statement in Path(__file__).with_name("tables.sql").read_text().split(";")[:-1]:
        sql(db, statement)
