"""What handlers leave for the checker: a row for each effect, and a line in a file for each run."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import msgspec
import psycopg

from postroad import Context, Retry
from torture.app.messages import Item

ON_SQLITE = os.environ["POSTROAD_STORE"].startswith("sqlite:")
RELEASE = int(os.environ.get("TORTURE_RELEASE", 1))  # each rolling deploy raises it
Db = sqlite3.Connection if ON_SQLITE else psycopg.Connection
# Without key holding, a later message must have time to overtake a retry, also on a busy machine.
SOON = Retry(delay=15 if os.environ.get("TORTURE_PLANT") == "key-holding" else 0.5)

# Neither the setting nor the variable is ever reset, and a message with no tenant sets neither. So whatever
# one run leaves behind shows in the next one's effect.
SET_TENANT = "select set_config('app.tenant', %s, false)"
tenant: ContextVar[str] = ContextVar("tenant", default="")


def execute(db: Db, sql: str, *values: object):
    return db.execute(sql if ON_SQLITE else sql.replace("?", "%s"), values)


def enter_tenant(ctx: Context) -> bool:
    """Returns whether the database must be told too."""
    if ctx.tenant:
        tenant.set(ctx.tenant)
    return bool(ctx.tenant) and not ON_SQLITE


def as_tenant(ctx: Context, db: Db | None) -> Iterator[None]:
    if enter_tenant(ctx) and db:
        db.execute(SET_TENANT, [ctx.tenant])
    yield


def log_run(kind: str, *items: Item) -> None:
    names = [(each.key, each.number) for each in items]
    with open(os.environ["TORTURE_RUNS"], "ab", buffering=0) as runs:
        runs.write(msgspec.json.encode([time.monotonic(), kind, names]) + b"\n")


def begin(kind: str, item: Item, ctx: Context) -> None:
    """Misbehave as the message says. A run that fails on purpose is not logged."""
    if item.behaviour == "flaky" and ctx.attempt == 1:
        raise RuntimeError("a planned failure")
    log_run(kind, item)
    if item.behaviour == "slow":
        # This file tells the campaign that the worker is inside a handler, which is the time for a fault.
        marker = Path(os.environ["TORTURE_MARKERS"], f"{os.getpid()}-{kind}-{item.key}")
        marker.touch()
        time.sleep(0.05)
        while (marker.parent / f"stay-{kind}").exists():  # see `faults.block_payouts`
            time.sleep(0.05)
        marker.unlink(missing_ok=True)


def columns(kind: str, item: Item) -> dict[str, object]:
    return {"kind": kind, "key": item.key, "number": item.number, "cents": item.cents, "tenant": tenant.get()}


def record(db: Db, kind: str, item: Item) -> None:
    sql = "insert into effect (kind, key, number, cents, tenant) values (?, ?, ?, ?, ?)"
    execute(db, sql, *columns(kind, item).values())
