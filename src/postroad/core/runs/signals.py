"""What a handler raises to steer its message."""

from datetime import timedelta

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.core.limits import check_text
from postroad.core.messages.keys import key_text
from postroad.core.messages.types import message_type
from postroad.core.waits import MessageWait


class Reject(Exception):
    """Roll back and make the message a dead letter at once, as no retry could help.

    Its reason is `failed`, or `invalid` if the fault is in the message itself.
    """

    invalid = False  # for a subclass with a constructor of its own

    def __init__(self, *why: object, invalid: bool = False) -> None:
        super().__init__(*why)
        self.invalid = invalid


class RetryAfter(Exception):
    """Fail this attempt, and make the next `delay` from now, whatever the handler's backoff is."""

    def __init__(self, delay: Duration, why: str = "") -> None:
        self.delay = seconds("RetryAfter's delay", delay, DeclarationError)
        super().__init__(why or f"the handler asked for a pause of {self.delay:g} s")

    def pause(self, backoff: float) -> float:
        """The seconds until the next attempt, given those that the handler's `Retry` would choose."""
        return self.delay


class Snooze(Exception):
    """Roll back, and run the message again `delay` from now. It keeps its place and spends no attempt."""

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
    """Roll back and park the message until a message of type `cls` with this key has been handled.

    It holds no thread and spends no attempt. Past `timeout` it is dead as `unmet`.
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
