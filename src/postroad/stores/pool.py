"""A store's own connections, reused most recent first."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

_MAX_IDLE = 8


class Closable(Protocol):
    def close(self) -> None: ...


Pooled = TypeVar("Pooled", bound=Closable)


class Pool(Generic[Pooled]):
    def __init__(self, connect: Callable[[], Pooled], is_reusable: Callable[[Pooled], bool]) -> None:
        self._connect = connect
        self._is_reusable = is_reusable
        # By process, since a forked child may neither use nor close its parent's connections.
        self._idle: dict[int, list[Pooled]] = {}

    @contextmanager
    def connection(self) -> Iterator[Pooled]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            yield connection
        finally:
            if not self._is_reusable(connection):
                connection.close()
                self.close()  # whatever broke this one has likely broken the others
            elif len(idle) < _MAX_IDLE:
                idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.get(os.getpid(), []).pop().close()

    __del__ = close
