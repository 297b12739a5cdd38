"""Generates ids for workers, and for messages that are sent without one."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator

_current: dict[int, tuple[str, Iterator[int]]] = {}  # the id prefix and counter of the current period
os.register_at_fork(after_in_child=_current.clear)


def new_id() -> str:
    """Return a version 7 UUID: the time, 56 random bits that change every 17 ms, and a counter.

    Ids that increase with time keep the deduplication index compact.
    """
    period = time.time_ns() >> 24
    series = _current.get(period)
    if series is None:
        now, entropy = f"{time.time_ns() // 1_000_000:012x}", os.urandom(7).hex()
        series = f"{now[:8]}-{now[8:]}-7{entropy[:3]}-8{entropy[3:6]}-{entropy[6:]}", itertools.count()
        _current.clear()
        _current[period] = series
    return f"{series[0]}{next(series[1]):04x}"


def new_worker_id() -> int:
    return secrets.randbits(53)  # JSON numbers are exact up to 53 bits.
