"""A process's connections to its store: the store's own, and in a worker those of the handlers too."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from postroad.core.errors import StoreUnavailable

IDLE_SECONDS = 10.0  # after which `close_idle` closes a connection

_MAX_IDLE = 8  # where there is no limit, as in a web process
_WAIT_TIMEOUT = 15.0
_OWN = "own"


class Closable(Protocol):
    def close(self) -> None: ...


Pooled = TypeVar("Pooled", bound=Closable)


class PoolExhausted(StoreUnavailable):
    def __init__(self) -> None:
        super().__init__("all of this process's connections to the store are in use")


class Slots:
    """Counts connections of every kind against one limit, and keeps the idle ones for reuse.

    Handlers get fewer than all, so that claiming and settling always go on. Waiters are served in
    order, the store's own first.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self.handler_limit = 0
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._idle: dict[Hashable, list[tuple[float, Any]]] = {}  # the most recently used last
        self._in_use = 0
        self._with_handlers = 0
        self._waiters: dict[bool, deque[object]] = {False: deque(), True: deque()}  # by `for_handler`

    def set_limits(self, limit: int | None, handler_limit: int = 0) -> None:
        with self._lock:
            self.limit, self.handler_limit = limit, handler_limit
            self._changed.notify_all()

    def take(
        self, kind: Hashable, for_handler: bool, timeout: float | None = None, may_exceed: bool = False
    ) -> Any:
        """Reserve a slot until `put`. Returns an idle connection, or None if the caller must open one."""
        with self._lock:
            if (
                self.limit
                and not may_exceed
                and (self._waiters[for_handler] or not self._has_room(for_handler))
            ):
                self._wait(for_handler, timeout)
            self._in_use += 1
            self._with_handlers += for_handler
            if idle := self._idle.get(kind):
                return idle.pop()[1]
            surplus = self._surplus()
        _close_all(surplus)
        return None

    def _has_room(self, for_handler: bool) -> bool:
        if self.limit is None:
            return True
        if for_handler and (self._waiters[False] or self._with_handlers >= self.handler_limit):
            return False
        return self._in_use < self.limit

    def _wait(self, for_handler: bool, timeout: float | None) -> None:
        waiters, ticket = self._waiters[for_handler], object()
        waiters.append(ticket)
        try:
            if not self._changed.wait_for(
                lambda: waiters[0] is ticket and self._has_room(for_handler), timeout
            ):
                raise PoolExhausted
        finally:
            waiters.remove(ticket)
            self._changed.notify_all()

    def put(self, kind: Hashable, for_handler: bool, connection: Closable | None) -> None:
        """Free a slot. Its connection is kept for reuse; None is for one that has been closed."""
        with self._lock:
            self._in_use -= 1
            self._with_handlers -= for_handler
            if connection is not None:
                self._idle.setdefault(kind, []).append((time.monotonic(), connection))
            surplus = self._surplus()
            if self.limit:
                self._changed.notify_all()
        _close_all(surplus)

    def _surplus(self) -> list[Closable]:
        """Remove the idle connections that are over the limit, the longest idle first."""
        allowed = _MAX_IDLE if self.limit is None else max(0, self.limit - self._in_use)
        surplus = []
        for _ in range(sum(map(len, self._idle.values())) - allowed):
            surplus.append(min(filter(None, self._idle.values()), key=lambda idle: idle[0][0]).pop(0)[1])
        return surplus

    def close_idle(self, seconds: float = 0.0, kind: Hashable | None = None) -> None:
        """Close the connections that have been idle for so long, of one kind or of all."""
        cutoff, surplus = time.monotonic() - seconds, []
        with self._lock:
            for each, idle in self._idle.items():
                while idle and idle[0][0] <= cutoff and kind in (None, each):
                    surplus.append(idle.pop(0)[1])
        _close_all(surplus)


def _close_all(connections: list[Closable]) -> None:
    for connection in connections:
        connection.close()


class _Held(threading.local):
    count = 0


class Pool(Generic[Pooled]):
    """The store's own connections."""

    def __init__(self, connect: Callable[[], Pooled], is_reusable: Callable[[Pooled], bool]) -> None:
        self._connect = connect
        self._is_reusable = is_reusable
        self._held = _Held()
        # By process, since a forked child may neither use nor close its parent's connections.
        self._slots: dict[int, Slots] = {}

    @property
    def slots(self) -> Slots:
        return self._slots.get(os.getpid()) or self._slots.setdefault(os.getpid(), Slots())

    @contextmanager
    def connection(self, is_urgent: bool = False) -> Iterator[Pooled]:
        """An urgent caller never waits. Nor does a thread that has one already, as it could deadlock."""
        slots, held = self.slots, self._held
        connection = slots.take(_OWN, False, _WAIT_TIMEOUT, may_exceed=is_urgent or held.count > 0)
        held.count += 1
        try:
            connection = connection or self._connect()
            yield connection
        finally:
            held.count -= 1
            if connection and not self._is_reusable(connection):
                connection.close()
                connection = None
                slots.close_idle(kind=_OWN)  # whatever broke this one has likely broken the others
            slots.put(_OWN, False, connection)

    def close(self) -> None:
        self.slots.close_idle(kind=_OWN)

    __del__ = close
