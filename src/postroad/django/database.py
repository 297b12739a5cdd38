"""Django's default database as the store."""

import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from multiprocessing.util import Finalize
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from postroad.core.address import Address
from postroad.drivers import django_stand_in
from postroad.drivers.django import url_of

UNSUPPORTED = "Postroad keeps its messages in the default database, which must be PostgreSQL or SQLite"


def default_connection() -> Any:
    return connections[DEFAULT_DB_ALIAS]


def is_supported(db: Any) -> bool:
    return db.vendor in ("sqlite", "postgresql")


def is_in_memory(db: Any) -> bool:
    return bool(db.vendor == "sqlite" and db.is_in_memory_db())


def store_url() -> str:
    db = default_connection()
    if not is_supported(db):
        raise ImproperlyConfigured(f"{UNSUPPORTED}: change its ENGINE in DATABASES")
    return _throwaway_store(os.getpid()) if is_in_memory(db) else url_of(db)


@cache
def _throwaway_store(pid: int) -> str:
    """A store needs a file. Like a database in memory, this one belongs to one process and ends with it."""
    stack = ExitStack()
    Finalize(None, stack.close, exitpriority=0)  # `atexit` would not run in a parallel test's process.
    url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory(prefix='postroad-'))}/test.db"
    stack.enter_context(django_stand_in.standing_in(Address.of(url), is_fallback=True))
    return url


def refuse_if_test_has_no_database() -> None:
    """Such a test has the real database's settings, and its runner blocks only Django's own connections."""
    if hasattr(sys.modules.get("django.core.mail"), "outbox"):  # Django adds this for tests.
        default_connection().cursor().close()


def open_transaction() -> Any:
    """The default connection if this thread has a transaction on it, or else None."""
    db = default_connection()
    if django_stand_in.applies_to(db):
        return db if django_stand_in.open_blocks(db) else None
    return db if db.in_atomic_block or (db.connection is not None and not db.get_autocommit()) else None
