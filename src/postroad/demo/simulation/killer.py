"""Kills workers at random moments, but only those with messages in hand: an idle one would prove little."""

import random
import time

from postroad.demo.simulation.service import Service

_PAUSE, _PAUSE_IN_A_SERIES = (3.0, 7.0), (0.5, 2.5)
_LOOKING = 0.1


class Killer:
    def __init__(self, service: Service, kills: int | None) -> None:
        """So many `kills` come in quick succession. Without a number, they come slowly and never end."""
        self.held: list[int] = []  # how many messages each victim had
        self._service, self._kills = service, kills
        self._rest()

    @property
    def is_owed(self) -> bool:
        return len(self.held) < (1 if self._kills is None else self._kills)

    def strike_when_due(self) -> str | None:
        if len(self.held) == self._kills:
            return None
        if len(self._service.workers()) < self._service.size:
            self._rest()  # the pause counts from when the last victim has been replaced
        deadline = time.monotonic() + _LOOKING
        while self._due < time.monotonic() < deadline:
            busy = [worker for worker in self._service.workers() if worker.running]
            if busy and (held := self._service.kill_if_busy(victim := random.choice(busy))):
                self.held.append(held)
                self._rest()
                return f"worker {victim.pid} got SIGKILL with {held} message(s) in hand"
            time.sleep(0.002)
        return None

    def _rest(self) -> None:
        self._due = time.monotonic() + random.uniform(*(_PAUSE_IN_A_SERIES if self._kills else _PAUSE))
