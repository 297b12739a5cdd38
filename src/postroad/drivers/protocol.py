"""What Postroad needs of a database driver."""

import os
import re
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from postroad.core.address import Dialect
from postroad.core.errors import PostroadError

Rows: TypeAlias = Sequence[Any]

PATIENCE = 15.0  # for PostgreSQL's answer to one of Postroad's own statements
SUSPICIOUS_SILENCE = 3.0  # after which PostgreSQL is asked whether it is really at work on a statement

_NOT_CODE = re.compile(
    r"""(?<!\w)e'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|"[^"]*+"?|--[^\n]*+|/\*.*?(?:\*/|\Z)"""
    r"|(?<![\w$])(\$(?:[^\W\d]\w*+)?\$).*?(?:\1|\Z)",
    re.DOTALL,
)


class Awaited(NamedTuple):
    """An answer from PostgreSQL that a connection is waiting for."""

    since: float  # on the monotonic clock
    fileno: int
    backend: int  # the process id that the server announced

    def is_quiet(self) -> bool:
        """Nothing has come that is yet to be read, and nothing is held up on its way out."""
        poll = select.poll()
        poll.register(self.fileno, select.POLLIN | select.POLLOUT)
        return poll.poll(0) == [(self.fileno, select.POLLOUT)]

    def hang_up(self) -> None:
        """From any thread. Whoever waits finds the connection lost."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno)) as line:
            line.shutdown(socket.SHUT_RDWR)


class Connection(Protocol):
    """Runs Postroad's statements on a connection that someone else commits.

    Over a sync driver `fetch` never suspends. PostgreSQL's statements mark parameters with `%s`.
    """

    dialect: Dialect
    raw: Any  # the driver's own connection

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows: ...


class CommitRefused(PostroadError):
    def __init__(self, deed: str = "ended its transaction") -> None:
        super().__init__(
            f"the handler {deed}, but `db` commits together with the acknowledgement or not at all. "
            "Raise to undo everything, or use a savepoint (a nested transaction) to undo a part"
        )


def refuse_escape(sql: str) -> None:
    """Refuse text that would roll back and go on. PostgreSQL would commit the rest, unguarded."""
    lowered = sql.lower()
    if "rollback" not in lowered and "abort" not in lowered:
        return
    statements = [words for each in _NOT_CODE.sub(" ", lowered).split(";") if (words := each.split())]
    for number, words in enumerate(statements, 1):
        goes_on = number < len(statements) or words[-2:] == ["and", "chain"]
        if words[0] in ("rollback", "abort") and "to" not in words and goes_on:
            raise CommitRefused("tried to roll back and go on")


class HandlerConnection:
    """A connection that a worker opens for handlers that take `db`, and whose commit it guards."""

    connection: Connection
    flushes = False  # whether `take_back` writes what the handler left pending, and so runs its listeners

    async def begin(self) -> None:
        raise NotImplementedError

    async def commit(self) -> None:
        raise NotImplementedError

    def after_commit(self) -> Sequence[Callable[[], object]]:
        """What handlers asked to have called once their writes had committed."""
        return ()

    async def rollback(self) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    @property
    def is_broken(self) -> bool:
        raise NotImplementedError

    def awaited(self) -> Awaited | None:
        """Asked from another thread."""
        return None

    def lend(self) -> object:
        """The `db` for one run of a handler."""
        return self.connection.raw

    async def take_back(self, succeeded: bool) -> None:
        """End that run. After a success, raise if the handler's writes are not all in the transaction."""

    async def savepoint(self) -> None:
        await self.connection.fetch("savepoint postroad")

    async def renew_savepoint(self) -> None:
        await self.connection.fetch("release savepoint postroad; savepoint postroad")

    async def undo_to_savepoint(self) -> None:
        await self.connection.fetch("rollback to savepoint postroad")


def sqlstate(error: BaseException | None) -> str | None:
    """PostgreSQL's code for an error, however many libraries have wrapped it."""
    for _ in range(10):
        if error is None:
            break
        with suppress(Exception):  # a handler's own error may have a `__getattr__`
            if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
                return str(code)
        error = error.__cause__
    return None


def stay_open() -> None:
    """Stands in for a lent connection's `close`, which code written for one of its own may call."""


@cache
def numbered(sql: str) -> str:
    """`%s` parameters as `$1`, `$2` and so on."""
    return sql % tuple(f"${number + 1}" for number in range(sql.count("%s")))
