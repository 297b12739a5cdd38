"""Sends the ticks of a bus's schedules as they come due."""

import threading
from collections.abc import Callable, Iterable

from postroad.core.errors import StoreError
from postroad.telemetry.logs import report_transient_error
from postroad.worker.application import Application

_LONGEST_PAUSE = 0.5  # seconds, after which a resumed schedule or another worker's tick is noticed


class Ticker:
    def __init__(self, app: Application, on_sent: Callable[[Iterable[int]], None]) -> None:
        self._bus, self._schedules = app.name, app.store.schedules
        self._names = {each.name for each in app.to_run if each.timetable}
        self._on_sent = on_sent

    def serve(self, stop: threading.Event) -> None:
        while not stop.wait(self.send_due()):
            pass

    def send_due(self) -> float:
        """Returns how long to wait before the next call."""
        try:
            # Read first, or a tick that came due between the two queries would be in neither.
            moment, now = self._schedules.next_tick([self._bus])
            if subscriptions := self._schedules.send_due_ticks(self._bus, self._names):
                self._on_sent(subscriptions)
                return 0.0
        except StoreError as error:
            report_transient_error(error)
            return _LONGEST_PAUSE
        return _LONGEST_PAUSE if moment is None else min(moment - now, _LONGEST_PAUSE)
