"""Isolates a run that must use a `TestCase`'s connection, since no other connection sees the test's rows."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError, transaction

_SETTING = re.compile(r"""(?:set_config\(\s*'|(?:^|;)\s*set\s+(?:local\s+|session\s+)?"?)([\w.]+)""", re.I)
_CUSTOM_NAME = re.compile(r"\w+\.[\w.]+")

Settings = dict[str, str | None]

# PostgreSQL does not list custom settings, so this has those that tests have set, with their first values.
_initial: WeakKeyDictionary[Any, Settings] = WeakKeyDictionary()


def is_in_test_case(db: Any) -> bool:
    """Whether the connection would be in autocommit, but for a `TestCase`'s own transaction."""
    return bool(db.atomic_blocks and db.atomic_blocks[-1]._from_testcase)


def watch_settings(db: Any) -> None:
    if db.vendor == "postgresql" and _note_settings not in db.execute_wrappers:
        db.execute_wrappers.insert(0, _note_settings)  # `execute_wrapper()` removes the last when it ends.


def _note_settings(execute: Callable[..., Any], sql: object, values: Any, many: bool, context: Any) -> Any:
    db = context["connection"]
    if db.atomic_blocks and db.atomic_blocks[0]._from_testcase and isinstance(sql, str):
        names = {"timezone" if name.lower() == "time" else name for name in _SETTING.findall(sql)}
        if "set_config" in sql.lower() and not many:
            given = values.values() if isinstance(values, Mapping) else values or ()
            names |= {each for each in given if isinstance(each, str) and _CUSTOM_NAME.fullmatch(each)}
        initial = _initial.setdefault(db, {})
        initial |= _read(db, list(names - initial.keys()))
    return execute(sql, values, many, context)


@contextmanager
def lent_to_run(db: Any) -> Iterator[None]:
    """The run begins without the test's settings, and the test goes on without the run's."""
    watch_settings(db)
    initial = _initial.setdefault(db, {})
    tests_own = _read(db, list(initial))
    _write(db, initial)
    try:
        with surviving_errors(db):
            yield
    finally:
        _write(db, initial | tests_own)


@contextmanager
def surviving_errors(db: Any) -> Iterator[None]:
    """A database error would break the test's transaction. After one, this undoes the whole block instead."""
    block: Any = transaction.atomic(db.alias)
    block._from_testcase = True  # Sends and `durable=True` then treat it as no transaction.
    block.__enter__()
    try:
        yield
    finally:
        with suppress(DatabaseError):  # Django has then rolled back to the savepoint.
            block.__exit__(None, None, None)


def _read(db: Any, names: list[str]) -> Settings:
    query = "select name, current_setting(name, true) from unnest(%s::text[]) as name"
    return dict(_query(db, query, names)) if names else {}


def _write(db: Any, settings: Settings) -> None:
    query = """
        select set_config(name, value, false) from unnest(%s::text[], %s::text[]) as setting (name, value)
        where current_setting(name, true) is distinct from value
    """
    if settings:
        _query(db, query, list(settings), list(settings.values()))


def _query(db: Any, sql: str, *values: object) -> list[Any]:
    """It uses the driver's own cursor, which `assertNumQueries` does not count."""
    with db.wrap_database_errors, db.connection.cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall())
