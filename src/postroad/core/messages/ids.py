"""Ids for workers, and for messages that come without one."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator

_current: dict[int, tuple[str, Iterator[int]]] = {}  # by period
os.register_at_fork(after_in_child=_current.clear)


def new_id() -> str:
    """A version 7 UUID: the time, 56 random bits for each period of 17 ms, and a count.

    Ids that rise with time keep the identity index compact.
    """
    period = time.time_ns() >> 24
    series = _current.get(period)
    if series is None:
        now, chance = f"{time.time_ns() // 1_000_000:012x}", os.urandom(7).hex()
        series = f"{now[:8]}-{now[8:]}-7{chance[:3]}-8{chance[3:6]}-{chance[6:]}", itertools.count()
        _current.clear()
        _current[period] = series
    return f"{series[0]}{next(series[1]):04x}"


def new_worker_id() -> int:
    return secrets.randbits(53)  # exact in JSON
