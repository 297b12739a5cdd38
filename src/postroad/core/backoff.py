"""Exponential backoff."""

from collections.abc import Iterator


def backoff(first: float = 0.1, longest: float = 2.0, factor: float = 2.0) -> Iterator[float]:
    """Yield delays in seconds. The defaults, for reconnecting, notice a restarted broker within 2 s."""
    delay = first
    while True:
        yield delay
        delay = min(delay * factor, longest)
