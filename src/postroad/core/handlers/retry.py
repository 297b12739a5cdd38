"""The retry policy."""

import random
from dataclasses import dataclass

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError

jitter = random.Random()  # apart from the application's own, so that a test can seed it


@dataclass(frozen=True)
class Retry:
    """A handler gets `attempts` runs in all. The pause between them doubles from `delay` to `max_delay`."""

    attempts: int = 10
    delay: Duration = 1
    max_delay: Duration = 300

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise DeclarationError(
                f"Retry(attempts=) counts the first run, so it is 1 or more, not {self.attempts!r}"
            )
        self.pause_after(1)

    def pause_after(self, attempt: int) -> float:
        first = seconds("Retry(delay=)", self.delay, DeclarationError)
        longest = max(first, seconds("Retry(max_delay=)", self.max_delay, DeclarationError))
        pause = min(first * 2.0 ** min(attempt - 1, 64), longest)
        # Jitter keeps messages that failed together from coming back together.
        return jitter.uniform(max(first, pause * 0.75), min(pause * 1.25, longest))
