"""In a test, a SQLite store of its own stands in for the one in Django's database.

That database may be in memory, or inside a `TestCase`'s transaction, where no other connection can see it.
So beside each Django connection there is one to the store, which commits and rolls back when Django's does.
A `TestCase`'s own transaction does not count, so what the application would have committed is stored.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS

from postroad.core.address import Address
from postroad.drivers import sqlite

_OUTERMOST = "outermost"  # the name of a block that has no savepoint, because it is a real transaction


class _Follower:
    """A connection to the store that has a savepoint for each of a Django connection's atomic blocks."""

    def __init__(self, address: Address, db: Any) -> None:
        self.raw = sqlite.connect(address, sqlite3.Connection)
        self._db = db
        self._savepoints: list[str] = []
        # Django has no signal for a rollback. An attribute of the instance hides the method of its class.
        self._replaced = {
            "commit": partial(self._follow, db.commit, False),
            "rollback": partial(self._follow, db.rollback, True),
            "savepoint_commit": partial(self._follow, db.savepoint_commit, False),
            "savepoint_rollback": partial(self._follow, db.savepoint_rollback, True),
        }
        self._hidden = {name: vars(db)[name] for name in self._replaced if name in vars(db)}
        vars(db).update(self._replaced)

    def catch_up(self) -> None:
        for name in open_blocks(self._db):
            if name not in self._savepoints:
                self.raw.execute(f'savepoint "{name}"')
                self._savepoints.append(name)

    def _follow(self, method: Callable[..., None], undoes: bool, *sid: str) -> None:
        method(*sid)
        if (name := sid[0] if sid else _OUTERMOST) in self._savepoints:
            del self._savepoints[self._savepoints.index(name) :]
            if undoes:
                self.raw.execute(f'rollback to "{name}"')
            self.raw.execute(f'release "{name}"')

    def close(self) -> None:
        for name in self._replaced:
            delattr(self._db, name)
        vars(self._db).update(self._hidden)
        self.raw.close()


_stand_ins: list[tuple[Address, dict[Any, _Follower]]] = []  # the last one applies
os.register_at_fork(after_in_child=_stand_ins.clear)


@contextmanager
def standing_in(address: Address, is_fallback: bool = False) -> Iterator[None]:
    """A fallback applies only while there is no other stand-in."""
    followers: dict[Any, _Follower] = {}
    _stand_ins.insert(0 if is_fallback else len(_stand_ins), (address, followers))
    try:
        yield
    finally:
        _stand_ins[:] = [each for each in _stand_ins if each[1] is not followers]
        for follower in followers.values():
            follower.close()


def applies_to(db: Any) -> bool:
    if not _stand_ins or db.alias != DEFAULT_DB_ALIAS:
        return False
    return os.path.realpath(str(db.settings_dict["NAME"])) != _stand_ins[-1][0].target


def open_blocks(db: Any) -> list[str]:
    """The names of the application's atomic blocks that can roll back, the outermost first."""
    names = [_OUTERMOST, *db.savepoint_ids] if db.commit_on_exit else db.savepoint_ids
    blocks = zip(names, db.atomic_blocks, strict=False)
    return [name for name, block in blocks if name and not block._from_testcase]


def connection_beside(db: Any) -> sqlite3.Connection:
    address, followers = _stand_ins[-1]
    if db not in followers:
        followers[db] = _Follower(address, db)
    followers[db].catch_up()
    return followers[db].raw


def forget(db: Any) -> None:
    """Close the store's connection beside a Django connection that has ended."""
    for _, followers in _stand_ins:
        if follower := followers.pop(db, None):
            follower.close()


@contextmanager
def earlier_hooks_set_aside(db: Any) -> Iterator[None]:
    """A `TestCase` keeps its views' `on_commit` hooks, which a handler's commit must not run."""
    earlier, db.run_on_commit = db.run_on_commit, []
    try:
        yield
    finally:
        db.run_on_commit = earlier
