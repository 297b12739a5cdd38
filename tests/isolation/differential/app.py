"""Runs each message's program on the driver that the variable `DRIVER` names."""

import os
import sqlite3

from postroad import Bus, Context, Retry
from postroad.core.coroutines import run_now
from tests.isolation.differential.messages import Run
from tests.isolation.differential.programs import interpret

DRIVER = os.environ["DRIVER"]

match DRIVER:
    case "sqlite3":
        Db = sqlite3.Connection
    case "psycopg":
        from psycopg import Connection as Db
    case "asyncpg":
        from asyncpg import Connection as Db
    case "sqlalchemy":
        from sqlalchemy.orm import Session as Db
    case "django":
        from django.db.backends.base.base import BaseDatabaseWrapper as Db

        from tests.drivers.django_settings import set_up

        set_up(os.environ["POSTROAD_STORE"])

bus = Bus("differential")


class HandlerConnection:
    def __init__(self, db, ctx):
        self._db = db
        self._ctx = ctx

    def execute(self, sql):
        if DRIVER == "sqlalchemy":
            return self._db.connection().exec_driver_sql(sql, execution_options={"no_parameters": True})
        return (self._db.cursor() if DRIVER == "django" else self._db).execute(sql)

    def create_function(self, name, function):
        raw = self._db
        if DRIVER == "sqlalchemy":
            raw = raw.connection().connection.driver_connection
        elif DRIVER == "django":
            raw = raw.connection
        raw.create_function(name, 1, function)

    def send(self, program):
        self._ctx.send(Run.of(program))

    def send_through_db(self, program):
        return (bus.asend if DRIVER == "asyncpg" else bus.send)(Run.of(program), tx=self._db)


async def run_async(run: Run, db: Db, ctx: Context) -> None:
    await interpret(run.program.steps, HandlerConnection(db, ctx))


def run_sync(run: Run, db: Db, ctx: Context) -> None:
    run_now(run_async(run, db, ctx))


bus.handler(
    run_async if DRIVER == "asyncpg" else run_sync, name="run", retry=Retry(attempts=1), on_dead="skip"
)
