"""Prints `pragma fullfsync` as a handler sees it on each kind of `db`."""

import sqlite3
import sys
from dataclasses import dataclass

from django.db.backends.base.base import BaseDatabaseWrapper
from sqlalchemy import text
from sqlalchemy.orm import Session

from postroad import Bus, event
from postroad.testing import Harness
from tests.drivers import django_settings

url = sys.argv[1]
django_settings.set_up(url)
bus = Bus("shop", url)


@event("sqlite.fullfsync")
@dataclass
class Asked:
    pass


@bus.handler
def with_sqlite3(asked: Asked, db: sqlite3.Connection) -> None:
    print("sqlite3", *db.execute("pragma fullfsync").fetchone())


@bus.handler
def with_sqlalchemy(asked: Asked, db: Session) -> None:
    print("sqlalchemy", db.scalar(text("pragma fullfsync")))


@bus.handler
def with_django(asked: Asked, db: BaseDatabaseWrapper) -> None:
    print("django", *db.cursor().execute("pragma fullfsync").fetchone())


with Harness(bus, store=url) as test:
    bus.send(Asked())
    test.drain()
