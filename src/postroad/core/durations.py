"""Durations, which users give as seconds or as a `timedelta`."""

import math
from datetime import timedelta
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
