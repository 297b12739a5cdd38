"""When a schedule's ticks are due: by a cron expression in a time zone, or at a fixed interval."""

from datetime import UTC, datetime
from typing import Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError

Missed: TypeAlias = Literal["latest", "all", "skip"]

SHORTEST_INTERVAL = 0.1
MAX_TICKS_AT_ONCE = 100  # with `missed="all"`, the rest follow when these have run
_GRACE = 60.0  # seconds for which a tick is merely late, and not missed

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Timetable(msgspec.Struct, frozen=True):
    """It is stored, so that every worker and every operator goes by the latest deploy."""

    cron: str | None
    every: float | None
    tz: str
    missed: Missed

    @classmethod
    def of(cls, cron: str | None, every: Duration | None, tz: str | ZoneInfo, missed: Missed) -> "Timetable":
        if (cron is None) == (every is None) or not isinstance(cron, str | None):
            raise DeclarationError("say when it runs, with either a cron text such as '0 2 * * *' or every=")
        if missed not in get_args(Missed):
            raise DeclarationError(f"missed= takes 'latest', 'all' or 'skip', not {missed!r}")
        try:
            zone = ZoneInfo(str(tz)).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DeclarationError(
                f"{str(tz)!r} is no time zone: give a name such as 'Europe/Berlin'"
            ) from None
        interval = None if every is None else seconds("every=", every, DeclarationError)
        if interval is not None and interval < SHORTEST_INTERVAL:
            raise DeclarationError(f"every= must be at least {SHORTEST_INTERVAL} seconds, not {every!r}")
        timetable = cls(cron and " ".join(_ALIASES.get(cron, cron).split()), interval, zone, missed)
        if cron is not None:
            timetable._check_cron()
        return timetable

    def _check_cron(self) -> None:
        try:
            if len((self.cron or "").split()) != 5:
                raise CronSimError("wrong number of fields")
            self.after(datetime.now(UTC).timestamp())
        except (CronSimError, StopIteration) as error:
            raise DeclarationError(
                f"{self.cron!r} is no cron text ({str(error).lower() or 'it never comes'}): give the minute, "
                "hour, day of the month, month and day of the week, as in '30 2 * * mon-fri'"
            ) from None

    def __str__(self) -> str:
        return f"{self.cron} in {self.tz}" if self.cron else f"every {self.every:g} s"

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, ZoneInfo(self.tz))

    def after(self, moment: float) -> float:
        """The first tick that is later than `moment`."""
        if self.every:
            # A multiple of the interval, in whole microseconds so that rounding cannot repeat a tick.
            step = round(self.every * 1e6)
            return (round(moment * 1e6) // step + 1) * step / 1e6
        assert self.cron
        start = self.local(moment)
        if self.cron.split()[1].startswith("*"):  # It runs in every hour that really passes.
            times = map(datetime.timestamp, CronSim(self.cron, start))
        else:
            times = map(self._first_reading, CronSim(self.cron, start.replace(tzinfo=None)))
        return next(each for each in times if each > moment)

    def _first_reading(self, wall: datetime) -> float:
        """When the zone's clock first shows this time, or jumps past it."""
        moment = wall.replace(tzinfo=ZoneInfo(self.tz), fold=0).timestamp()
        while self.local(moment).replace(tzinfo=None) > wall <= self.local(moment - 60).replace(tzinfo=None):
            moment -= 60
        return moment

    def due(self, first: float, now: float) -> tuple[list[float], float]:
        """The ticks to run now if `first` is the earliest that has not run, and the next one after them."""
        if self.missed == "all":
            ticks: list[float] = []
            while first <= now and len(ticks) < MAX_TICKS_AT_ONCE:
                ticks.append(first)
                first = self.after(first)
            return ticks, first
        latest, following = self._latest(first, now), self.after(now)
        is_missed = now - latest > min(_GRACE, (following - latest) / 2)
        return [] if is_missed and self.missed == "skip" else [latest], following

    def _latest(self, tick: float, now: float) -> float:
        """It bisects, since a long outage may have missed millions."""
        end = now
        while (following := self.after(tick)) <= now:
            middle = (following + end) / 2
            if middle > following and (later := self.after(middle)) <= now:
                tick = later
            else:
                tick, end = following, middle
        return tick
