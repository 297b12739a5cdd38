"""The exceptions that a handler raises to control what happens to its message."""

from datetime import timedelta

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, Postponement
from postroad.core.limits import check_text
from postroad.core.messages.keys import key_text
from postroad.core.messages.types import message_type
from postroad.core.waits import MessageWait


class Reject(Exception):
    """Raise this in a handler to roll back and dead-letter the message at once, without retries.

    Args:
        *why: The error text, as for any exception. Operators see it on the dead letter.
        invalid: Record the reason as `invalid` instead of `failed`, to say that the message itself is wrong.
    """

    invalid = False  # the default for a subclass that does not call this constructor

    def __init__(self, *why: object, invalid: bool = False) -> None:
        super().__init__(*why)
        self.invalid = invalid


class RetryAfter(Postponement):
    """Raise this in a handler to fail the attempt and choose the delay before the next one.

    The attempt counts towards `Retry.attempts`. To postpone a message without that, raise `Snooze`.
    A codec may raise it too, which counts as a `postroad.codecs.CodecUnavailable` and spends no attempt.

    Args:
        delay: The time until the next attempt, in seconds or as a `timedelta`. It replaces the backoff.
        why: The error text to record.

    Raises:
        DeclarationError: `delay` is not a duration.
    """

    def __init__(self, delay: Duration, why: str = "") -> None:
        self.delay = seconds("RetryAfter's delay", delay, DeclarationError)
        super().__init__(why or f"the handler asked for a pause of {self.delay:g} s")

    def pause(self, backoff: float) -> float:
        """Choose the delay before the next attempt. A subclass can override this.

        Args:
            backoff: The seconds that the handler's `Retry` would wait.

        Returns:
            The seconds to wait instead.
        """
        return self.delay


class Snooze(Postponement):
    """Raise this in a handler to roll back and run the message again later, without using an attempt.

    The message keeps its place, so later messages of its key wait for it. Only `expires=` limits how long it
    can be snoozed.

    Args:
        delay: The time until the next run, in seconds or as a `timedelta`. A negative value counts as zero.

    Raises:
        DeclarationError: `delay` is not a duration.
    """

    def __init__(self, delay: Duration) -> None:
        # `deadline - ctx.now` may have just become negative.
        is_past = (
            delay < timedelta(0)
            if isinstance(delay, timedelta)
            else type(delay) in (int, float) and delay < 0
        )
        self.delay = 0.0 if is_past else seconds("Snooze's delay", delay, DeclarationError)
        super().__init__(f"snoozed for {self.delay:g} s")


class Wait(Exception):
    """Raise this in a handler to roll back and park the message until another message has been handled.

    A parked message occupies no thread and uses no attempt. Later messages of its key wait behind it.

    Args:
        cls: The class of the awaited message. It must be declared with `key=`.
        key: The key of the awaited message: a field's value, or a tuple of them.
        timeout: How long to wait, counted from the message's first `Wait`. After that it becomes a dead
            letter with the reason `unmet`.

    Raises:
        DeclarationError: `cls` has no key, or `timeout` is not a duration.
        InvalidMessage: `cls` is not a message class, or `key` is None or too long.
    """

    def __init__(self, cls: type, key: object, *, timeout: Duration = timedelta(days=1)) -> None:
        awaited = message_type(cls)
        if not awaited.key_fields:
            raise DeclarationError(f"Wait needs a key on {cls.__name__}: declare it with key=")
        self.wait = MessageWait(awaited.name, check_text("awaited key", key_text(key) or ""))
        self.timeout = seconds("Wait(timeout=)", timeout, DeclarationError)
        super().__init__(f"waiting for {self.wait}")


class HandlerTimeout(Exception):
    """The error recorded for an attempt that ran past the handler's `timeout`."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"the handler ran past its timeout of {timeout:g} s")
