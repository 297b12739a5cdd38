"""A wrong declaration fails at start-up, and its message gives the remedy."""

import re
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psycopg
import pytest
from django.db.backends.base.base import BaseDatabaseWrapper
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from postroad import Bus, DeclarationError, Envelope, Retry, Wait, command, event


@command("declarations.pay", key="account")
@dataclass
class Pay:
    account: str


@event("declarations.paid")
@dataclass
class Paid:
    account: str


@pytest.fixture
def bus(sqlite_url):
    with closing(Bus("test", sqlite_url)) as opened:
        yield opened


@contextmanager
def refused(remedy):
    with pytest.raises(DeclarationError, match=re.escape(remedy)):
        yield


def test_a_wrong_message_declaration():
    @dataclass
    class Order:
        number: int

    with refused("Order has no field 'nr' for key=: choose from number"):
        command("declarations.order", key="nr")(Order)
    with refused("has no field 'nr' for id="):
        command("declarations.order", id=("number", "nr"))(Order)
    with refused("version= counts from 1"):
        command("declarations.order", version=0)(Order)
    with refused('@command needs a name, as in @command("orders.place")'):
        command(Order)
    with refused("join words with dots"):
        event("two words")
    with refused("put @dataclass directly above the class"):
        event("declarations.plain")(type("Plain", (), {}))
    with refused("Wait needs a key on Paid"):
        Wait(Paid, "a")


def test_a_command_has_one_handler_in_a_bus_and_in_a_store(bus, sqlite_url):
    def first(pay: Pay): ...
    def second(pay: Pay): ...

    bus.handler(first)
    with refused("first and second both handle 'declarations.pay'"):
        bus.handler(second)
    with refused("two subscriptions are named 'first'"):
        bus.handler(first)

    bus.register()
    with closing(Bus("rival", sqlite_url)) as rival, refused("was='test/first'"):
        rival.handler(second)
        rival.register()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"retries": 3}, "there is no option 'retries': choose from"),
        ({"retry": 3}, "such as Retry(attempts=3)"),
        ({"timeout": "1m"}, "timeout= must be seconds or a timedelta"),
        ({"timeout": 0}, "more than zero, or None"),
        ({"concurrency": 0}, "a whole number from 1"),
        ({"on_dead": "drop"}, "'hold' or 'skip'"),
        ({"on": "orders.*x"}, "no channel name or pattern"),
        ({"to": "orders.*"}, "no channel name"),
    ],
)
def test_a_wrong_option(bus, options, remedy):
    def take(paid: Paid): ...

    with refused(remedy):
        bus.handler(take, **options)


def no_parameter(): ...
def unannotated(pay): ...
def no_message(pay: dict): ...
def from_nowhere(message: Envelope): ...
def unknown_name(pay: "Missing"): ...  # noqa: F821
def unprovided(pay: Pay, settings: dict): ...
def other_database(pay: Pay, db: psycopg.Connection): ...
def not_awaited(pay: Pay, db: AsyncSession): ...
async def awaited_django(pay: Pay, db: BaseDatabaseWrapper): ...
def two_databases(pay: Pay, db: sqlite3.Connection, session: Session): ...


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (no_parameter, "needs a parameter for the message"),
        (unannotated, "annotate `pay`"),
        (no_message, "dict is not a message"),
        (from_nowhere, "say from where: on="),
        (unknown_name, "Import or define it at the top level"),
        (unprovided, "mark it with @bus.resource"),
        (other_database, "take a sqlite3.Connection or a SQLAlchemy Session"),
        (not_awaited, "declare it with `async def`"),
        (awaited_django, "declare it with plain `def`"),
        (two_databases, "two kinds of `db`"),
    ],
)
def test_a_wrong_signature(bus, function, remedy):
    with refused(remedy):
        bus.handler(function)
        bus.application().start()


def test_wrong_settings():
    with refused("counts the first run"):
        Retry(attempts=0)
    with refused("no name for a bus"):
        Bus("my bus")
    for url in ("mysql://localhost/shop", "sqlite:///:memory:", "store.db"):
        with refused("the store's URL must name a file"):
            Bus("test", url).register()


def test_declaring_does_no_io(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POSTROAD_STORE", raising=False)
    bus = Bus("test")

    @bus.handler
    def take(pay: Pay): ...

    assert list(tmp_path.iterdir()) == []
