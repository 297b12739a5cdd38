"""Paced replays, which go on in the console's process after the request that began them."""

import secrets
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from postroad.core.errors import PostroadError
from postroad.operations import NotFound, Refused
from postroad.operations.replay import Progress

_MOST_AT_ONCE, _FINISHED_KEPT = 8, 3


@dataclass
class Replay:
    title: str
    rate: float
    progress: Progress
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    is_running: bool = True
    is_cancelled: bool = False
    error: str | None = None

    def follow(self, steps: Iterator[Progress]) -> None:
        try:
            for self.progress in steps:
                if self.is_cancelled:
                    break
        except PostroadError as error:
            self.error = str(error)
        finally:
            self.is_running = False


class Replays:
    def __init__(self) -> None:
        self.recent: list[Replay] = []
        self._lock = threading.Lock()

    def start(self, title: str, rate: float, steps: Iterator[Progress]) -> None:
        with self._lock:
            running = [each for each in self.recent if each.is_running]
            if len(running) >= _MOST_AT_ONCE:
                raise Refused(f"{_MOST_AT_ONCE} replays are running: stop one, or let it finish")
            replay = Replay(title, rate, next(steps))  # a refusal comes with the first step
            finished = [each for each in self.recent if each not in running]
            self.recent = [replay, *running, *finished[:_FINISHED_KEPT]]
        threading.Thread(target=replay.follow, args=(steps,), name="replay", daemon=True).start()

    def stop(self, id: str) -> None:
        replay = next((each for each in self.recent if each.id == id), None)
        if replay is None:
            raise NotFound("this console is running no such replay")
        replay.is_cancelled = replay.is_running

    def stop_all(self) -> None:
        for replay in self.recent:
            replay.is_cancelled = replay.is_running
