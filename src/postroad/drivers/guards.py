"""Checks that keep a handler's writes inside its transaction, and its state away from later runs."""

import re
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from postroad.core.errors import PostroadError
from postroad.core.runs.unit_of_work import current_work
from postroad.drivers.errors import CommitRefused

Class = TypeVar("Class", bound=type)

_QUOTES_AND_COMMENTS = re.compile(
    r"""(?<!\w)e'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|"[^"]*+"?|--[^\n]*+|/\*.*?(?:\*/|\Z)"""
    r"|(?<![\w$])(\$(?:[^\W\d]\w*+)?\$).*?(?:\1|\Z)",
    re.DOTALL,
)
_PREPARE = re.compile(r"(?:^|;)\s*prepare\s", re.IGNORECASE | re.MULTILINE)
_DDL = re.compile(r"\b(?:create|alter)\s", re.IGNORECASE)


def give_to_current_run(connection: Any) -> None:
    """The reference is weak, so that an idle connection keeps no message in memory."""
    work = current_work.get()
    connection.owner = work and weakref.ref(work)


def refuse_other_runs(connection: Any) -> None:
    """Refuse a statement from any run but the connection's own. It would commit without its message."""
    if (work := current_work.get()) is None:
        return
    if not work.open:
        raise PostroadError(
            "this handler has ended, so its `db` is closed: await its tasks before it returns"
        )
    if connection.owner and connection.owner() is not work:
        raise PostroadError(
            "this `db`, cursor or prepared statement belongs to another run: use the `db` that this "
            "handler is given, and keep nothing of it for later"
        )


def refuse_sql_after_rollback(sql: str) -> None:
    """Refuse a script that rolls back and continues, because PostgreSQL would autocommit the rest."""
    lowered = sql.lower()
    if "rollback" not in lowered and "abort" not in lowered:
        return
    code = _QUOTES_AND_COMMENTS.sub(" ", lowered)
    statements = [words for each in code.split(";") if (words := each.split())]
    for number, words in enumerate(statements, 1):
        continues = number < len(statements) or words[-2:] == ["and", "chain"]
        if words[0] in ("rollback", "abort") and "to" not in words and continues:
            raise CommitRefused("tried to roll back and go on")


def has_prepare(sql: str) -> bool:
    """Whether a script creates a prepared statement, which would outlast its transaction."""
    return _PREPARE.search(sql) is not None


def has_ddl(sql: str) -> bool:
    """Whether a script may change a table's columns. A false alarm costs only time."""
    return _DDL.search(sql) is not None


def dirtied_by(*names: str) -> Callable[[Class], Class]:
    """Make these methods of a connection class set `is_dirty`, because their effects cannot be reset."""

    def dirtying(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any, **named: Any) -> Any:
            self.is_dirty |= self.is_checked_out
            return method(self, *arguments, **named)

        return call

    def decorate(cls: Class) -> Class:
        for name in names:
            if hasattr(cls, name):  # Older versions of a driver lack some of the methods.
                setattr(cls, name, dirtying(getattr(cls, name)))
        return cls

    return decorate
