"""Keeps a transaction that queues old messages again apart from one that erases them.

Otherwise a handler could get a message that has lost its body. SQLite has one writer, so it needs no lock.
"""

from postroad.core.address import Dialect
from postroad.stores.sql import Session

_LOCK = "(x'706f7377'::integer, 0)"


def begin_erasing(sql: Session, dialect: Dialect) -> None:
    if dialect == "postgresql":
        sql(f"select pg_advisory_xact_lock{_LOCK}")


def keep_erasures_out(sql: Session, dialect: Dialect) -> None:
    if dialect == "postgresql":
        sql(f"select pg_advisory_xact_lock_shared{_LOCK}")
