"""SQLite can end a transaction by itself, in the middle of a run."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass

from postroad import Bus, Retry, command
from postroad.testing import Harness


@command("sqlite.rollback")
@dataclass
class Go:
    pass


def test_a_savepoint_that_ran_before_cannot_commit_after_sqlite_rolled_back():
    bus = Bus("shop")

    @bus.handler(retry=Retry(attempts=1))
    def write(go: Go, db: sqlite3.Connection) -> None:
        for _ in range(2):
            db.execute("savepoint part")
            db.execute("insert into effect values (1)")
            db.execute("release part")
            with suppress(sqlite3.Error):
                db.execute("insert or rollback into effect values (null)")

    with Harness(bus, raise_errors=False) as test:
        test.execute("create table effect (number integer not null)")
        bus.send(Go())
        test.drain()
        assert (test.execute("select * from effect"), len(test.dead)) == ([], 1)
