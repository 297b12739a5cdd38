"""The retry policy."""

import random
from dataclasses import dataclass

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError

jitter = random.Random()  # separate from the global generator, so that the test harness can seed it


@dataclass(frozen=True)
class Retry:
    """A retry policy: exponential backoff with jitter. Pass it to a handler as `retry=`.

    Attributes:
        attempts: The total number of runs, including the first. When the last fails, the message becomes a
            dead letter with the reason `failed`.
        delay: The backoff after the first failure, in seconds or as a `timedelta`. It doubles after each
            further failure.
        max_delay: The upper bound of the backoff.

    Raises:
        DeclarationError: `attempts` is less than 1, or a delay is not a duration.
    """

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
        """Compute the backoff after a failed attempt.

        Args:
            attempt: The number of the attempt that failed, counting from 1.

        Returns:
            The seconds until the next attempt. Jitter varies it by up to a quarter, within `delay` and
                `max_delay`.
        """
        first = seconds("Retry(delay=)", self.delay, DeclarationError)
        longest = max(first, seconds("Retry(max_delay=)", self.max_delay, DeclarationError))
        backoff = min(first * 2.0 ** min(attempt - 1, 64), longest)
        # Jitter keeps messages that failed together from being retried together.
        return jitter.uniform(max(first, backoff * 0.75), min(backoff * 1.25, longest))
