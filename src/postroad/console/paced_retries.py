"""Rate-limited retries (`Operations.mending.paced`), which run on threads that outlive their requests."""

import secrets
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from postroad.core.errors import PostroadError
from postroad.operations import NotFound, Refused
from postroad.operations.dead.fixing import Progress

_MAX_RUNNING, _FINISHED_KEPT = 8, 3


@dataclass
class PacedRetry:
    title: str
    rate: float
    progress: Progress
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    is_running: bool = True
    is_cancelled: bool = False
    error: str | None = None

    def run(self, steps: Iterator[Progress]) -> None:
        try:
            for self.progress in steps:
                if self.is_cancelled:
                    break
        except PostroadError as error:
            self.error = str(error)
        finally:
            self.is_running = False


class PacedRetries:
    def __init__(self) -> None:
        self.recent: list[PacedRetry] = []
        self._lock = threading.Lock()

    def start(self, title: str, rate: float, steps: Iterator[Progress]) -> None:
        with self._lock:
            running = [each for each in self.recent if each.is_running]
            if len(running) >= _MAX_RUNNING:
                raise Refused(f"{_MAX_RUNNING} rate-limited retries are running: stop one, or let it finish")
            retry = PacedRetry(title, rate, next(steps))  # The first step raises if the retry is refused.
            finished = [each for each in self.recent if each not in running]
            self.recent = [retry, *running, *finished[:_FINISHED_KEPT]]
        threading.Thread(target=retry.run, args=(steps,), name="retry", daemon=True).start()

    def stop(self, id: str) -> None:
        retry = next((each for each in self.recent if each.id == id), None)
        if retry is None:
            raise NotFound("this console is running no such retry")
        retry.is_cancelled = retry.is_running

    def stop_all(self) -> None:
        for retry in self.recent:
            retry.is_cancelled = retry.is_running
