"""On macOS, only `pragma fullfsync` takes a commit through a power cut. Other systems ignore it."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad import Bus, event
from tests.support.project import CHECKOUT


@event("sqlite.durable")
@dataclass
class Paid:
    pass


@pytest.fixture
def bus(sqlite_url):
    with closing(Bus("shop", sqlite_url)) as bus:
        yield bus


def test_the_stores_own_connections_use_fullfsync(bus):
    with bus.store.database.transaction() as db:
        assert db.execute("pragma fullfsync") == [(1,)]


def test_so_does_every_kind_of_handlers_db(sqlite_url):
    script = [sys.executable, "-m", "tests.drivers.apps.fullfsync", sqlite_url]
    printed = subprocess.check_output(script, cwd=CHECKOUT, text=True)
    assert sorted(printed.splitlines()) == ["django 1", "sqlalchemy 1", "sqlite3 1"]


@pytest.mark.parametrize(("isolation_level", "expected"), [(None, 1), ("DEFERRED", 0)])
def test_a_callers_connection_is_changed_only_if_postroad_commits_on_it(bus, isolation_level, expected):
    with closing(sqlite3.connect(bus.store.address.target, isolation_level=isolation_level)) as db:
        bus.send(Paid(), tx=db)
        assert db.execute("pragma fullfsync").fetchall() == [(expected,)]
