"""Plain connections to either store, and the application's tables."""

import sqlite3
from contextlib import closing
from typing import Any

import psycopg

ERRORS = (sqlite3.Error, psycopg.Error)


def is_sqlite(url: str) -> bool:
    return url.startswith("sqlite:")


def connect(url: str) -> Any:
    if is_sqlite(url):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
    return psycopg.connect(url, connect_timeout=10)


def query(url: str, sql: str) -> list[Any]:
    with closing(connect(url)) as db:
        cursor = db.execute(sql.replace("postroad.", "postroad_") if is_sqlite(url) else sql)
        rows = cursor.fetchall() if cursor.description else []
        db.commit()
        return rows


def create_tables(url: str) -> None:
    """`effect` has no unique key, so that a duplicate effect is visible as a second row."""
    position = "integer primary key" if is_sqlite(url) else "bigserial primary key"
    query(url, f"create table effect (position {position}, kind text, key text, number int, cents int)")
    query(url, "create table balance (account text primary key, cents bigint)")
    query(url, "create table approval (key text primary key)")
