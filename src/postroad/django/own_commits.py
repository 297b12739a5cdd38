"""A handler without `db` commits its own writes. What it sends after them must not wait for its success.

Otherwise a failure would drop the messages and keep the rows, and a retry that finds the rows would not send.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from postroad.core.runs.unit_of_work import UnitOfWork, current_work, sends_at_once

_WRITE = re.compile(r"\s*(insert|update|delete|merge)\b", re.IGNORECASE)

_have_written: WeakSet[UnitOfWork] = WeakSet()


def watch_writes(db: Any) -> None:
    if _note_write not in db.execute_wrappers:
        db.execute_wrappers.insert(0, _note_write)  # `execute_wrapper()` removes the last when it ends.


def _note_write(execute: Callable[..., Any], sql: object, *arguments: Any) -> Any:
    if (work := current_work.get()) and work.scope.db is None and isinstance(sql, str) and _WRITE.match(sql):
        _have_written.add(work)
    return execute(sql, *arguments)


@contextmanager
def sending_like_a_view() -> Iterator[None]:
    work = current_work.get()
    token = sends_at_once.set(sends_at_once.get() or (work is not None and work in _have_written))
    try:
        yield
    finally:
        sends_at_once.reset(token)
