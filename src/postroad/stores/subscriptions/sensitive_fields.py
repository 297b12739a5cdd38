"""Tells the store which fields are sensitive, so that operators' tools mask them without the code."""

from collections.abc import Callable

from postroad.core.messages.types import sensitive_fields
from postroad.stores.sql import Session


def register_sensitive_fields(sql: Session, lock: Callable[[], None]) -> None:
    """None is ever taken off: old bodies stay in the log, and one service must not unmask another's."""
    if not (declared := sensitive_fields()):
        return
    if missing := declared - {
        (type, field) for type, field in sql("select type, field from postroad.sensitive")
    }:
        lock()
        for type, field in sorted(missing):
            sql(
                "insert into postroad.sensitive values (:type, :field) on conflict do nothing",
                type=type,
                field=field,
            )
