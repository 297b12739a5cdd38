"""What Postroad needs of a database driver."""

import os
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias

from postroad.core.address import Dialect
from postroad.drivers.guards import give_to_current_run

Rows: TypeAlias = Sequence[Any]

STATEMENT_TIMEOUT = 15.0  # seconds that one of Postroad's own statements may take on PostgreSQL
PROBE_AFTER = 3.0  # seconds without a response after which we ask PostgreSQL if a statement is running


class PendingResponse(NamedTuple):
    """A response from PostgreSQL that a connection is waiting for."""

    since: float  # on the monotonic clock
    fileno: int
    backend: int  # the process id that the server announced

    def is_socket_idle(self) -> bool:
        """Whether the socket has no unread data, and is not blocked in sending."""
        poll = select.poll()
        poll.register(self.fileno, select.POLLIN | select.POLLOUT)
        return poll.poll(0) == [(self.fileno, select.POLLOUT)]

    def disconnect(self) -> None:
        """Shut the socket down, from any thread. The waiting driver then reports a lost connection."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


class Connection(Protocol):
    """Runs Postroad's statements on a connection that someone else commits.

    Over a sync driver `fetch` never suspends. PostgreSQL's statements mark parameters with `%s`.
    """

    dialect: Dialect
    raw: Any  # the driver's own connection

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows: ...


class HandlerConnection:
    """A connection that a worker opens for handlers that take `db`. Only the worker may commit it."""

    connection: Connection
    is_guarded = True  # whether the driver's connection refuses a task that has outlived its run
    is_dirty = False  # A run has left state that cannot be reset, so the connection must not be reused.

    def attach(self) -> None:
        """Called before each transaction, on the thread that will run the transaction."""

    def detach(self) -> None:
        """Called after each transaction and its after-commit hooks. It never raises."""

    async def shorten_lock_timeout(self) -> None:
        """Make this transaction fail quickly when it has to wait for another transaction's lock."""

    async def rollback(self) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    @property
    def is_broken(self) -> bool:
        return False

    def pending_response(self) -> PendingResponse | None:
        """Called from the connection watchdog's thread."""
        return None

    def check_out(self) -> object:
        """Start a run: turn the guards on, and return the driver's own connection."""
        raise NotImplementedError

    async def check_in(self, succeeded: bool) -> None:
        """End a run. After a success, raise if the handler's writes are not all in the transaction."""
        raise NotImplementedError


class DbProvider:
    """Gives each run its `db`. This class gives the driver's connection, and subclasses an ORM's object."""

    is_orm = False  # An ORM runs the application's own code, such as event listeners.

    def __init__(self, connection: HandlerConnection) -> None:
        self.connection = connection
        # The last run's after-commit hooks. A hook may return an awaitable.
        self.hooks: Sequence[Callable[[], object]] = ()

    async def check_out(self) -> object:
        db = self.connection.check_out()
        give_to_current_run(db)
        return db

    async def flush(self) -> None:
        """Write the changes that the run has left pending."""

    async def check_in(self, succeeded: bool) -> None:
        await self.connection.check_in(succeeded)

    async def close(self) -> None:
        await self.connection.close()
