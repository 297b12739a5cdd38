"""SQLite can end a transaction by itself, in the middle of a run."""

import sqlite3
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest

from postroad import Bus, Retry, command
from postroad.testing import Harness
from tests.support.project import CHECKOUT


@command("sqlite.rollback")
@dataclass
class Go:
    pass


@pytest.mark.parametrize("through", [lambda db: db, sqlite3.Cursor], ids=["connection", "own cursor"])
def test_a_savepoint_that_ran_before_cannot_commit_after_sqlite_rolled_back(through):
    bus = Bus("shop")

    @bus.handler(retry=Retry(attempts=1))
    def write(go: Go, db: sqlite3.Connection) -> None:
        cursor = through(db)
        for _ in range(2):
            cursor.execute("savepoint part")
            cursor.execute("insert into effect values (1)")
            cursor.execute("release part")
            with suppress(sqlite3.Error):
                cursor.execute("insert or rollback into effect values (null)")

    with Harness(bus, raise_errors=False) as test:
        test.execute("create table effect (number integer not null)")
        bus.send(Go())
        test.drain()
        assert (test.execute("select * from effect"), len(test.dead)) == ([], 1)


@pytest.mark.parametrize("through", ["django", "sqlite3"])
def test_nor_can_it_on_djangos_connection(sqlite_url, through):
    script = [sys.executable, "-m", "tests.drivers.apps.django_rollback", sqlite_url, through]
    assert subprocess.check_output(script, cwd=CHECKOUT, text=True) == "[] 1\n"


def test_a_statement_is_prepared_once_while_the_transaction_lasts():
    bus = Bus("shop")
    actions = []

    @bus.handler
    def read(go: Go, db: sqlite3.Connection) -> None:
        db.set_authorizer(lambda action, *_: actions.append(action) or sqlite3.SQLITE_OK)
        for number in range(3):
            assert db.execute("select ?", [number]).fetchall() == [(number,)]
        assert actions == [sqlite3.SQLITE_SELECT]

    with Harness(bus) as test:
        bus.send(Go())
        test.drain()
    assert actions
