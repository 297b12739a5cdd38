"""Rate-limited retries (`Operations.mending.paced`), which run on threads that outlive their requests.

Their progress is in the store, so that every web process can show and stop them.
"""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from postroad.core.errors import PostroadError, StoreError
from postroad.operations import NotFound, Operations, Refused, Selection
from postroad.operations.api import console_state
from postroad.operations.dead.fixing import Progress
from postroad.stores.admin.console_state import ConsoleState

_MAX_RUNNING, _FINISHED_SHOWN = 8, 3
_REPORT_INTERVAL = 0.5  # seconds
_LEASE = 30.0  # seconds without a report after which a retry's process counts as gone
_KEPT = 3600.0


class PacedRetry(msgspec.Struct):
    id: str
    target: str  # the same for two retries of the same letters
    title: str
    rate: float
    progress: Progress
    is_running: bool = True
    is_cancelled: bool = False
    error: str | None = None


def recent(state: ConsoleState) -> list[PacedRetry]:
    """The running ones and the latest others, newest first."""
    running = state.starting_with("retrying")
    retries = [msgspec.json.decode(each, type=PacedRetry) for each in state.starting_with("retry")]
    for each in retries:
        # Its lease is read again, because it may have started after `running` was read.
        if each.is_running and each.id not in running and state.get(each.target) != each.id:
            each.is_running, each.error = False, "its console has exited"
    retries.sort(key=lambda each: each.id, reverse=True)
    finished = [each for each in retries if not each.is_running]
    return [each for each in retries if each.is_running] + finished[:_FINISHED_SHOWN]


def stop(state: ConsoleState, id: str) -> bool:
    """Returns False if it had already ended."""
    if (retry := next((each for each in recent(state) if each.id == id), None)) is None:
        raise NotFound("there is no such retry: it has ended")
    if retry.is_running:
        state.set(f"stop {id}", "yes", _KEPT)
    return retry.is_running


class PacedRetries:
    """Those that this process runs."""

    def __init__(self) -> None:
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, api: Operations, selection: Selection, title: str, rate: float) -> None:
        state, steps = console_state(api), api.mending.paced(selection, rate)
        if len(state.starting_with("retrying")) >= _MAX_RUNNING:
            raise Refused(f"{_MAX_RUNNING} rate-limited retries are running: stop one, or let it finish")
        target = hashlib.sha256(repr(msgspec.structs.replace(selection, until=None)).encode()).hexdigest()
        retry = PacedRetry(str(time.time_ns()), f"retrying {target}", title, rate, Progress())
        if not state.add(retry.target, retry.id, _LEASE):
            raise Refused("these letters are being retried already: stop that retry, or let it finish")
        try:
            retry.progress = next(steps)  # The first step raises if the retry is refused.
        except BaseException:
            state.delete(retry.target)
            raise
        _save(state, retry)
        thread = threading.Thread(target=self._run, args=(state, retry, steps), name="retry", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _run(self, state: ConsoleState, retry: PacedRetry, steps: Iterator[Progress]) -> None:
        reported_at = time.monotonic()
        try:
            for retry.progress in steps:
                if self._closing.is_set():
                    retry.error = "its console has exited"
                    break
                if time.monotonic() - reported_at > _REPORT_INTERVAL:
                    if state.get(f"stop {retry.id}"):
                        retry.is_cancelled = True
                        break
                    state.set(retry.target, retry.id, _LEASE)
                    _save(state, retry)
                    reported_at = time.monotonic()
        except PostroadError as error:
            retry.error = str(error)
        finally:
            retry.is_running = False
            with suppress(StoreError):  # Its lease then runs out.
                _save(state, retry)
                state.delete(retry.target)

    def stop_all(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join(5)


def _save(state: ConsoleState, retry: PacedRetry) -> None:
    state.set(f"retry {retry.id}", msgspec.json.encode(retry).decode(), _KEPT)
