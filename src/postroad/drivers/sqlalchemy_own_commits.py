"""Stores at once what `after_commit` listeners send, when a handler without `db` commits its own session.

Otherwise a failure would drop the messages and keep the rows, and a retry that finds the rows would not send.
"""

from collections.abc import Callable
from functools import cache

from sqlalchemy import event
from sqlalchemy.orm import Session

from postroad.core.runs.unit_of_work import current_work, sends_at_once
from postroad.drivers.internals import WrappedAfterCommit


@cache
def watch_sessions() -> None:
    event.listen(Session, "before_commit", _wrap_listeners)


def _wrap_listeners(session: Session) -> None:
    if _is_in_run_without_db() and not WrappedAfterCommit.is_on(session):
        WrappedAfterCommit(session, _call_listeners)


def _call_listeners(listeners: Callable[[Session], None], session: Session) -> None:
    """SQLAlchemy calls them after a savepoint too, which commits nothing."""
    is_committed = _is_in_run_without_db() and not session.in_nested_transaction()
    token = sends_at_once.set(sends_at_once.get() or is_committed)
    try:
        listeners(session)
    finally:
        sends_at_once.reset(token)


def _is_in_run_without_db() -> bool:
    return (work := current_work.get()) is not None and work.scope.db is None
