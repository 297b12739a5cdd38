from contextlib import suppress
from dataclasses import dataclass

from django.db import connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from library.models import Note, note
from postroad import Handlers, Retry, command
from postroad.django import bus

group = Handlers()


@command("library.write")
@dataclass
class Write:
    text: str


@command("library.write_async")
@dataclass
class WriteAsync:
    text: str


@command("library.write_many")
@dataclass
class WriteMany:
    text: str


@command("library.pass_on")
@dataclass
class PassOn:
    pass


@command("library.churn")
@dataclass
class Churn:
    pass


@bus.handler(retry=Retry(attempts=1))
def write(message: Write, db: BaseDatabaseWrapper) -> None:
    note(message.text)
    if message.text == "hook":
        transaction.on_commit(lambda: note("the handler's hook"))
    if message.text == "fail":
        bus.send(Write("sent by a failure"))
        raise ValueError("no")


@bus.handler(batch=10, retry=Retry(attempts=1))
def write_many(message: WriteMany, db: BaseDatabaseWrapper) -> None:
    write(message, db)


@group.handler
async def write_async(message: WriteAsync) -> None:
    await Note.objects.acreate(text=f"{message.text} after {await Note.objects.acount()}")
    await bus.asend(Write("from async"))


@bus.handler
def pass_on(message: PassOn, db: BaseDatabaseWrapper) -> None:
    with suppress(KeyError), transaction.atomic():
        bus.send(Write("undone"))
        raise KeyError
    bus.send(Write("passed on"))


@bus.handler
def churn(message: Churn, db: BaseDatabaseWrapper) -> Churn:
    """Its backlog never ends."""
    note("churn")
    return message


@command("library.write_once")
@dataclass
class WriteOnce:
    pass


@bus.handler(retry=Retry(attempts=2, delay=0))
def write_once(message: WriteOnce) -> None:
    bus.send(Write("before the row"))
    if not Note.objects.filter(text="row").exists():
        Note.objects.create(text="row")
        bus.send(Write("after the row"))
        raise ConnectionError


@command("library.run_sql")
@dataclass
class RunSql:
    """Its handlers run each statement, and list the values that come back in `answers`."""

    statements: list[str]


answers = []


@bus.handler(retry=Retry(attempts=2, delay=0))
def run_sql(message: RunSql) -> None:
    with connection.cursor() as cursor:
        for statement in message.statements:
            cursor.execute(statement)
            answers.extend(cursor.fetchone() if cursor.description else ())


@bus.handler(on="library.run_sql_with_db", retry=Retry(attempts=2, delay=0))
def run_sql_with_db(message: RunSql, db: BaseDatabaseWrapper) -> None:
    run_sql(message)


@bus.handler(on="library.run_sql_in_hook")
def run_sql_in_hook(message: RunSql, db: BaseDatabaseWrapper) -> None:
    note("before the hook")
    transaction.on_commit(lambda: run_sql(message))
