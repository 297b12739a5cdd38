"""Plain connections to either store, and the application's tables."""

import sqlite3
from contextlib import closing
from typing import Any

import psycopg

from torture.workload import ACCOUNTS, TENANTS

ERRORS = (sqlite3.Error, psycopg.Error)

# A session sees only its own tenant's row of `company`, and each effect records which rows its session saw.
_ROW_LEVEL_SECURITY = f"""
    create table company as select unnest(array{list(filter(None, TENANTS))}) as tenant;
    alter table company enable row level security, force row level security;
    create policy own_row on company using (tenant = current_setting('app.tenant', true));
    create function visible_tenants() returns text language plpgsql stable
        as $$ begin return (select coalesce(string_agg(tenant, ' '), '') from company); end $$;
    alter table effect alter visible set default visible_tenants()
"""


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
    """`effect` and `tick` have no unique key, so that a duplicate is visible as a second row."""
    position = f"position {'integer' if is_sqlite(url) else 'bigserial'} primary key"
    for table in (
        f"effect ({position}, kind text, key text, number int, cents int, tenant text, visible text)",
        f"tick ({position}, at bigint, count int)",
        "balance (account text primary key, cents bigint default 0, transfers int default 0)",
        "transfer (payer text, number int, cents int, payee text)",
        "approval (key text primary key)",
    ):
        query(url, f"create table {table}")
    query(url, "insert into balance (account) values " + ", ".join(f"('{each}')" for each in ACCOUNTS))
    if not is_sqlite(url):
        query(url, _ROW_LEVEL_SECURITY)
