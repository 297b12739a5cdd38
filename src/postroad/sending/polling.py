"""How a caller waits for workers: for a reply, or for room in a full queue."""

import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

# Given a timeout, yields the seconds to sleep before each check, and ends when the time is up.
# A pause of 0 says that something has changed since the last check.
Polling: TypeAlias = Callable[[float], Iterator[float]]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1


def poll_with_backoff(timeout: float) -> Iterator[float]:
    """Each pause is a tenth of the time waited so far, which is all that polling adds to the wait."""
    began = time.monotonic()

    def pauses() -> Iterator[float]:
        yield _SHORTEST_PAUSE
        while (waited := time.monotonic() - began) < timeout:
            yield min(max(_SHORTEST_PAUSE, waited / 10), _LONGEST_PAUSE, timeout - waited)

    return pauses()
