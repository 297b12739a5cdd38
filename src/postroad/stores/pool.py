"""A process's connections to its store: the store's own, and in a worker those of the handlers too."""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from postroad.core.errors import StoreUnavailable

IDLE_SECONDS = 10.0  # A connection that stays idle for this long is closed.
SPARE = 2  # slots reserved for subscriptions that have none, so that busy subscriptions cannot starve them

_MAX_IDLE = 8  # idle connections kept by a process that has no limit, such as a web server
_WAIT_TIMEOUT = 15.0
_OWN = "own"

Owner: TypeAlias = int | None


class Closable(Protocol):
    def close(self) -> None: ...


Pooled = TypeVar("Pooled", bound=Closable)


class PoolExhausted(StoreUnavailable):
    def __init__(self) -> None:
        super().__init__("all of the worker's connections are in use: if that lasts, raise --max-connections")


class Slots:
    """Counts connections of every kind against one limit, and keeps the idle ones for reuse.

    A slot's owner is a subscription, or None for the store itself. Subscriptions cannot take every slot, so
    claiming and settling can always continue. A free slot goes to the store first, and then to the waiting
    subscription that holds the fewest.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self._handler_limit = 0
        self._lock = threading.Lock()
        self._idle: dict[Hashable, list[tuple[float, Any]]] = {}  # the most recently used last
        self._in_use = 0
        self._held: defaultdict[Owner, int] = defaultdict(int)
        self._waiters: dict[Owner, deque[threading.Event]] = {}

    def set_limits(self, limit: int | None, handler_limit: int = 0) -> None:
        with self._lock:
            self.limit, self._handler_limit = limit, handler_limit
            self._serve_waiters()

    def handler_room(self, in_use: int, has_any: bool) -> int:
        """How many more slots a subscription may take, when all subscriptions together hold `in_use`."""
        free = self._handler_limit - in_use
        unreserved = free - min(SPARE, self._handler_limit // 4)
        return unreserved if has_any else min(free, max(1, unreserved))

    def take(
        self, kind: Hashable, owner: Owner, timeout: float | None = None, may_exceed: bool = False
    ) -> Any:
        """Reserve a slot until `put`. Returns an idle connection, or None if the caller must open one."""
        with self._lock:
            if may_exceed or self._has_room(owner):
                self._count(owner, 1)
            else:
                self._wait(owner, timeout)
            if idle := self._idle.get(kind):
                return idle.pop()[1]
            surplus = self._surplus()
        _close_all(surplus)
        return None

    def _count(self, owner: Owner, change: int) -> None:
        self._in_use += change
        self._held[owner] += change

    def _has_room(self, owner: Owner) -> bool:
        if self.limit is None:
            return True
        with_handlers = self._in_use - self._held[None]
        may_have_more = owner is None or self.handler_room(with_handlers, self._held[owner] > 0) > 0
        return may_have_more and self._in_use < self.limit

    def _wait(self, owner: Owner, timeout: float | None) -> None:
        """The caller holds the lock, which is released during the wait."""
        granted = threading.Event()
        self._waiters.setdefault(owner, deque()).append(granted)
        self._lock.release()
        try:
            granted.wait(timeout)
        finally:
            self._lock.acquire()
            if not granted.is_set():
                self._waiters[owner].remove(granted)
        if not granted.is_set():
            raise PoolExhausted

    def _serve_waiters(self) -> None:
        while owners := [
            owner for owner, waiters in self._waiters.items() if waiters and self._has_room(owner)
        ]:
            owner = min(owners, key=lambda each: (each is not None, self._held[each]))
            # Moving the owner to the end of the dict makes ties round-robin.
            waiters = self._waiters[owner] = self._waiters.pop(owner)
            self._count(owner, 1)
            waiters.popleft().set()

    def put(self, kind: Hashable, owner: Owner, connection: Closable | None) -> None:
        """Free a slot, and keep its connection for reuse. Pass None if the connection has been closed."""
        with self._lock:
            self._count(owner, -1)
            if connection is not None:
                self._idle.setdefault(kind, []).append((time.monotonic(), connection))
            surplus = self._surplus()
            if self._waiters:
                self._serve_waiters()
        _close_all(surplus)

    def _surplus(self) -> list[Closable]:
        """Remove the idle connections that are over the limit, the longest idle first."""
        allowed = _MAX_IDLE if self.limit is None else max(0, self.limit - self._in_use)
        surplus = []
        for _ in range(sum(map(len, self._idle.values())) - allowed):
            surplus.append(min(filter(None, self._idle.values()), key=lambda idle: idle[0][0]).pop(0)[1])
        return surplus

    def close_idle(self, seconds: float = 0.0, kind: Hashable | None = None) -> None:
        """Close the connections that have been idle for `seconds`, of one kind or of all kinds."""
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
        # Keyed by process id, because a forked child may neither use nor close its parent's connections.
        self._slots: dict[int, Slots] = {}

    @property
    def slots(self) -> Slots:
        return self._slots.get(os.getpid()) or self._slots.setdefault(os.getpid(), Slots())

    @contextmanager
    def connection(self, is_urgent: bool = False) -> Iterator[Pooled]:
        """An urgent caller never waits. Nor does a thread that holds a connection, as it could deadlock."""
        slots, held = self.slots, self._held
        connection = slots.take(_OWN, None, _WAIT_TIMEOUT, may_exceed=is_urgent or held.count > 0)
        held.count += 1
        try:
            connection = connection or self._connect()
            yield connection
        finally:
            held.count -= 1
            if connection and not self._is_reusable(connection):
                connection.close()
                connection = None
                slots.close_idle(kind=_OWN)  # The same fault has probably broken the idle connections.
            slots.put(_OWN, None, connection)

    def close(self) -> None:
        self.slots.close_idle(kind=_OWN)

    __del__ = close
