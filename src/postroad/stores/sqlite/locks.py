"""File locks, and a fair write lock that Postroad's writers share across threads and processes.

SQLite's own lock has no queue, so a busy writer starves the rest. This lock also keeps checkpoints
apart from commits: most versions of SQLite can corrupt a database when the two overlap.
"""

from __future__ import annotations

import fcntl
import os
import sqlite3
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from postroad.core.address import Address
from postroad.core.errors import StoreUnavailable
from postroad.drivers.sqlite import WAL_LIMIT, connect

_LOCK_TIMEOUT = 30.0
# The application's own writers wait in SQLite's busy handler, which retries only every 100 ms.
_LONGEST_RUN = 1.5  # seconds of writing, less twice the pauses in between
_YIELD_SECONDS = 0.11  # the pause after that, which is just long enough for them to get in
# While a reader holds an old snapshot, a checkpoint copies nothing, and trying one costs more than a commit.
_CHECKPOINT_PAUSE = 0.25

_TIMES = struct.Struct("dd")  # when the lock was last released, and for how long it had then been busy

_open_locks: set[int] = set()


def lock_folder(address: Address) -> Path:
    folder = Path(f"{address.target}-locks")
    folder.mkdir(exist_ok=True)
    return folder


def open_lock(path: Path) -> int:
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    _open_locks.add(file)
    return file


def close_lock(file: int) -> None:
    _open_locks.discard(file)
    os.close(file)


def _disown_locks() -> None:
    """A forked child shares its parent's locks, and would go on holding them if the parent were killed."""
    with open(os.devnull, "rb") as nothing:
        for file in _open_locks:
            os.dup2(nothing.fileno(), file, inheritable=False)


os.register_at_fork(after_in_child=_disown_locks)


def try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class FifoLock:
    """A `threading.Lock` lets the thread that releases it take it again ahead of those that wait."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()  # Reentrant, as a signal handler that sends may interrupt its holder.
        self._tickets: list[threading.Lock] = []  # the holder's, and then each waiter's

    def acquire(self, timeout: float) -> bool:
        ticket = threading.Lock()
        ticket.acquire()
        has_turn = False
        try:
            with self._mutex:
                self._tickets.append(ticket)
                is_first = self._tickets[0] is ticket
            has_turn = is_first or ticket.acquire(timeout=timeout)
        finally:
            if not has_turn and ticket in self._tickets:
                self._leave(ticket)
        return has_turn

    def release(self) -> None:
        self._leave(self._tickets[0])

    def _leave(self, ticket: threading.Lock) -> None:
        with self._mutex:
            was_first = self._tickets[0] is ticket
            self._tickets.remove(ticket)
            if was_first and self._tickets:
                self._tickets[0].release()


class WriteLock:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._pid = 0
        self._opening = threading.Lock()
        self._files = ExitStack()
        self._copied_pages = 0  # of the write-ahead log, by the last checkpoint
        self._next_checkpoint = 0.0

    def _open(self) -> None:
        # Opened again after a fork, or parent and child would hold the lock together.
        with self._opening:
            if self._pid != os.getpid():
                self._files.close()
                self._threads = FifoLock()
                self._queue, self._file = (
                    open_lock(lock_folder(self._address) / name) for name in ("queue", "gate")
                )
                self._files.callback(close_lock, self._queue)
                self._files.callback(close_lock, self._file)
                self._pid = os.getpid()

    def __del__(self) -> None:
        self._files.close()

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._pid != os.getpid():
            self._open()
        deadline = time.monotonic() + _LOCK_TIMEOUT
        if not self._threads.acquire(timeout=_LOCK_TIMEOUT):
            raise self._busy()
        try:
            # The next writer holds the queue lock, so the one that has just finished cannot get in first.
            try:
                self._await(self._queue, deadline)
                self._await(self._file, deadline)
            finally:
                fcntl.flock(self._queue, fcntl.LOCK_UN)
            busy_for = self._yield_to_application()
            run_began = time.time() - busy_for
            try:
                yield
                self._checkpoint()
            finally:
                with suppress(OSError):  # a full disk must not hide how the transaction went
                    os.pwrite(self._file, _TIMES.pack(time.time(), time.time() - run_began), 0)
        finally:
            try:
                fcntl.flock(self._file, fcntl.LOCK_UN)
            finally:
                self._threads.release()  # even after a KeyboardInterrupt, which a notebook survives

    def _await(self, file: int, deadline: float) -> None:
        pause = 0.0001
        while not try_lock(file):
            if time.monotonic() > deadline:
                raise self._busy()
            time.sleep(pause)
            pause = min(pause * 1.3, 0.002)

    def _busy(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"the store at {self._address} is busy: a handler with `db` has held it for long"
        )

    def _yield_to_application(self) -> float:
        """Pause after a long run of writes, and return how long the current run has lasted."""
        left_at, busy_for = _TIMES.unpack(os.pread(self._file, _TIMES.size, 0).ljust(_TIMES.size, b"\0"))
        pause = time.time() - left_at
        if not 0 <= pause < _YIELD_SECONDS:
            return 0.0
        if busy_for < _LONGEST_RUN:
            return max(0.0, float(busy_for) - 2 * pause)
        time.sleep(_YIELD_SECONDS - pause)
        return 0.0

    def _checkpoint(self) -> None:
        """Best effort: the commit before it has succeeded whatever happens here."""
        with suppress(OSError, sqlite3.Error):
            is_due = time.monotonic() >= self._next_checkpoint
            if is_due and os.stat(f"{self._address.target}-wal").st_size > WAL_LIMIT:
                pages, copied = self._copy_wal()
                if self._copied_pages == copied < pages:
                    self._next_checkpoint = time.monotonic() + _CHECKPOINT_PAUSE
                self._copied_pages = copied

    def _copy_wal(self) -> tuple[int, int]:
        """Returns how many pages it has, and how many of those are now in the database."""
        with (
            closing(connect(self._address, sqlite3.Connection)) as holder,
            closing(connect(self._address, sqlite3.Connection)) as checkpointer,
        ):
            holder.execute("pragma busy_timeout = 0")
            holder.execute("begin immediate")  # keeps the application's own writers out as well
            [(_, pages, copied)] = checkpointer.execute("pragma wal_checkpoint(passive)")
            return pages, copied

    def empty_wal(self) -> bool:
        """Drop the old pages that the write-ahead log holds. Returns False if another connection uses it."""
        with (
            self.held(),
            suppress(sqlite3.OperationalError),
            closing(connect(self._address, sqlite3.Connection)) as db,
        ):
            self._copy_wal()
            db.execute("pragma busy_timeout = 100")  # Every writer waits meanwhile.
            [(is_busy, _, _)] = db.execute("pragma wal_checkpoint(truncate)")
            return not is_busy
        return False
