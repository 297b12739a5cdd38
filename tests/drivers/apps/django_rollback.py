"""A Django handler that goes on after SQLite has rolled back. It prints its effects and dead letters."""

import sqlite3
import sys
from contextlib import suppress
from dataclasses import dataclass

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad import Bus, Retry, command
from postroad.testing import Harness
from tests.drivers import django_settings

url, through = sys.argv[1:]
django_settings.set_up(url)
bus = Bus("shop", url)


@command("sqlite.rollback")
@dataclass
class Go:
    pass


@bus.handler(retry=Retry(attempts=1))
def write(go: Go, db: BaseDatabaseWrapper) -> None:
    cursor = db.cursor() if through == "django" else db.connection.cursor()
    for _ in range(2):
        cursor.execute("savepoint part")
        cursor.execute("insert into effect values (1)")
        cursor.execute("release part")
        with suppress(sqlite3.Error, DatabaseError):
            cursor.execute("insert or rollback into effect values (null)")


with Harness(bus, store=url, raise_errors=False) as test:
    test.execute("create table effect (number integer not null)")
    bus.send(Go())
    test.drain()
    print(test.execute("select * from effect"), len(test.dead))
