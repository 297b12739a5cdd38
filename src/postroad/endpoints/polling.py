"""The loop and the lock of a source that polls a folder or a mailbox."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, StoreError, describe
from postroad.endpoints.files import digest_of
from postroad.endpoints.servers import ServerRefused, ServerUnavailable
from postroad.sending.intake import Intake, WorkerStopping

MAX_CRASHES = 10  # while one file or mail is read. Generous, because they may come from another thread.
AFTER_REFUSAL = 60.0  # Seconds. Servers lock out an account that keeps trying a wrong password.

_MIN_BACKOFF, _MAX_BACKOFF = 0.25, 10.0  # seconds
_LONG_CHECK = 120.0  # Seconds. A check that lasted longer was working, so its failure is a new one.
_MAX_FAILURES = 6  # in a row, after which `--until-idle` stops waiting for the source


def poll(intake: Intake, name: str, every: float, check: Callable[[], str | None]) -> None:
    """Call `check` until the worker stops. The problem that it returns or raises shows in `status`."""
    pause, failures = 0.0, 0
    while not intake.stop.wait(pause):
        began = time.monotonic()
        try:
            problem, pause, failures, intake.refusal = check(), every, 0, None
        except WorkerStopping:
            return
        except (OSError, StoreError) as error:
            intake.is_idle = False
            problem = str(error) if isinstance(error, ServerUnavailable) else describe(error)
            failures = 1 if time.monotonic() - began > _LONG_CHECK else failures + 1
            pause = min(_MIN_BACKOFF * 2 ** min(failures - 1, 10), _MAX_BACKOFF)
            if isinstance(error, ServerRefused):
                pause, failures = AFTER_REFUSAL, _MAX_FAILURES
            if failures >= _MAX_FAILURES and not isinstance(error, StoreError):
                intake.refusal = f"{name}: {problem}"
        intake.set_problem(problem)


def checked_interval(every: Duration) -> float:
    if not (interval := seconds("every=", every, DeclarationError)):
        raise DeclarationError("every= is the time between two polls: give more than zero")
    return interval


def too_many_crashes(crashes: int) -> str | None:
    """The reason to refuse a file or mail, if it keeps killing its readers."""
    reason = f"{crashes} workers in a row died while reading it: split it, or give them more memory"
    return reason if crashes >= MAX_CRASHES else None


class StoreLock:
    """A lock in the store, which a worker loses when it dies.

    A frozen worker may go on after it has lost the lock. So the lock only saves work and keeps the order, and
    it is the messages' ids that prevent duplicates.
    """

    def __init__(self, intake: Intake, source: str) -> None:
        self._locks = intake.app.store.source_locks
        self._holder = digest_of(source), intake.worker
        self._may_be_held = False

    @contextmanager
    def acquire(self) -> Iterator[int | None]:
        """Yield how many workers in a row have died with the lock, or None if a live one has it."""
        self._may_be_held = True
        crashes = self._locks.acquire(*self._holder)
        self._may_be_held = crashes is not None
        try:
            yield crashes
        finally:
            self.release()

    def is_still_held(self) -> bool:
        """A worker that was frozen for long may have lost it."""
        return self._locks.acquire(*self._holder) is not None

    def release(self) -> None:
        """Call this before each poll too, because the store may have been unavailable the last time."""
        if self._may_be_held:
            self._locks.release(*self._holder)
            self._may_be_held = False
