"""Kills workers at random moments, but only busy ones, because killing an idle worker proves little."""

import random
import time

from postroad.demo.simulation.service import Service

_INTERVAL, _INTERVAL_IN_A_SERIES = (3.0, 7.0), (0.5, 2.5)
_SEARCH_SECONDS = 0.1


class Killer:
    def __init__(self, service: Service, kills: int | None) -> None:
        """Make `kills` kills in quick succession. With None, kill slowly for as long as the demo runs."""
        self.held: list[int] = []  # how many messages each killed worker had claimed
        self._service, self._kills = service, kills
        self._schedule_next()

    @property
    def needs_more_kills(self) -> bool:
        return len(self.held) < (1 if self._kills is None else self._kills)

    def kill_when_due(self) -> str | None:
        if len(self.held) == self._kills:
            return None
        if len(self._service.workers()) < self._service.size:
            self._schedule_next()  # the interval starts once the killed worker has been replaced
        deadline = time.monotonic() + _SEARCH_SECONDS
        while self._due < time.monotonic() < deadline:
            busy = [worker for worker in self._service.workers() if worker.running]
            if busy and (held := self._service.kill_if_busy(victim := random.choice(busy))):
                self.held.append(held)
                self._schedule_next()
                return f"worker {victim.pid} got SIGKILL with {held} message(s) in flight"
            time.sleep(0.002)
        return None

    def _schedule_next(self) -> None:
        self._due = time.monotonic() + random.uniform(*(_INTERVAL_IN_A_SERIES if self._kills else _INTERVAL))
