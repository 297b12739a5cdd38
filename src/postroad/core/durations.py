"""Durations, which users give as seconds or as a `timedelta`, and times."""

import math
from datetime import datetime, timedelta
from typing import TypeAlias

Duration: TypeAlias = float | timedelta

_CENTURY = 100 * 365.25 * 86400


def seconds(what: str, duration: Duration, error: type[Exception]) -> float:
    """Validate a duration and convert it to seconds. A bad value raises `error`, which names `what`."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise error(f"{what} must be seconds or a timedelta, not {duration!r}")
    if not 0 <= value <= _CENTURY:
        raise error(f"{what} must be between zero and a hundred years, not {duration!r}")
    return float(value)


def timestamp(what: str, moment: datetime, error: type[Exception]) -> float:
    """Validate a time and convert it to seconds since the epoch."""
    if not isinstance(moment, datetime):
        raise error(f"{what} must be a datetime with a time zone, not {moment!r}")
    if moment.utcoffset() is None:
        raise error(
            f"{what} has no time zone: give it one, as in datetime(..., tzinfo=ZoneInfo('Europe/Berlin'))"
        )
    if moment.year > 9000:
        raise error(f"{what} must be before the year 9000, not {moment}")
    return moment.timestamp()
