"""What Postroad needs of a database driver."""

import os
import re
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from postroad.core.address import Dialect
from postroad.core.errors import PostroadError
from postroad.core.runs.unit_of_work import current_work

Rows: TypeAlias = Sequence[Any]
Class = TypeVar("Class", bound=type)

STATEMENT_TIMEOUT = 15.0  # for PostgreSQL's answer to one of Postroad's own statements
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


class IsolationRefused(PostroadError):
    def __init__(self) -> None:
        super().__init__(
            "`db` is already in its transaction, so the handler cannot change the isolation level: declare "
            'it, as in @bus.handler(isolation="serializable")'
        )


def refuse_stray() -> None:
    """Refuse a statement from a task that has outlived its run, as it would commit apart from its message."""
    if (work := current_work.get()) and not work.open:
        raise PostroadError(
            "this handler has ended, so its `db` is closed: await its tasks before it returns"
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
    is_dirty = False  # a run has left state that cannot be reset, so the connection must not be reused

    def attach(self) -> None:
        """Called before each transaction, on the thread that will run it."""

    def detach(self) -> None:
        """Called after each transaction and its after-commit hooks. It never raises."""

    async def rollback(self) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    @property
    def is_broken(self) -> bool:
        return False

    def awaited(self) -> Awaited | None:
        """Asked from another thread."""
        return None

    def lend(self) -> object:
        """Start to guard the commit, and return the driver's own connection."""
        raise NotImplementedError

    async def take_back(self, succeeded: bool) -> None:
        """End a run. After a success, raise if the handler's writes are not all in the transaction."""
        raise NotImplementedError


class Lender:
    """Gives each run its `db`. Here that is the driver's connection; an ORM's lender wraps it."""

    is_plain = True  # whether it runs none of the application's code, such as an ORM's listeners

    def __init__(self, connection: HandlerConnection) -> None:
        self.connection = connection
        # What the last run asked to have called after its commit. A hook may return an awaitable.
        self.hooks: Sequence[Callable[[], object]] = ()

    async def lend(self) -> object:
        return self.connection.lend()

    async def flush(self) -> None:
        """Write what the run has left pending."""

    async def take_back(self, succeeded: bool) -> None:
        await self.connection.take_back(succeeded)

    async def close(self) -> None:
        await self.connection.close()


def marks_dirty(*names: str) -> Callable[[Class], Class]:
    """Make a connection's methods set its `is_dirty`, as a handler cannot be trusted to undo them."""

    def marking(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any, **named: Any) -> Any:
            self.is_dirty |= self.is_lent
            return method(self, *arguments, **named)

        return call

    def decorate(cls: Class) -> Class:
        for name in names:
            if hasattr(cls, name):  # some came with later versions
                setattr(cls, name, marking(getattr(cls, name)))
        return cls

    return decorate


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


def is_conflict(error: BaseException) -> bool:
    """Whether PostgreSQL gave way to another transaction, which leaves the connection sound."""
    return sqlstate(error) in ("40001", "40P01", "55P03")


def is_too_late_for_isolation(error: BaseException) -> bool:
    return sqlstate(error) == "25001" and "ISOLATION LEVEL" in str(error)


def stay_open() -> None:
    """Stands in for a lent connection's `close`, which code written for one of its own may call."""


@cache
def numbered(sql: str) -> str:
    """`%s` parameters as `$1`, `$2` and so on."""
    return sql % tuple(f"${number + 1}" for number in range(sql.count("%s")))
