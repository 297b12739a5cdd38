"""The errors that Postroad raises. Each message names the cause and the remedy."""


class PostroadError(Exception):
    """The base class of Postroad's errors. The message names the cause and the remedy."""


class DeclarationError(PostroadError):
    """A message type, codec, handler, pattern or setting is declared incorrectly.

    Most are raised by the declaration itself, and the rest when the bus is first used.
    """


class InvalidMessage(PostroadError):
    """A message does not match its type, would not arrive unchanged, or exceeds a limit.

    A send that raises this error has stored nothing.
    """


class StoreError(PostroadError):
    """The store cannot be used as it is configured. The base class of `StoreUnavailable`."""


class StoreUnavailable(StoreError):
    """The store is unreachable or busy. The error is transient, so the same call may succeed later."""


class CodecUnavailable(PostroadError):
    """A codec cannot work at the moment, for example because its schema registry is down.

    The error is transient and says nothing about the message. A worker tries the message again, spends no
    attempt, and keeps later messages of its key waiting. A send that raises this error has stored nothing.

    Args:
        why: The error text that operators see.
        delay: The seconds to wait before the next try. By default the worker chooses.
    """

    def __init__(self, why: str, delay: float | None = None) -> None:
        super().__init__(why)
        self.delay = delay


class Postponement(Exception):
    """The base class of the signals that ask for another try after `delay` seconds."""

    delay: float


class Overloaded(PostroadError):
    """A subscription's backlog is at its `max_pending`, so nothing was sent.

    This is backpressure: the same call may succeed once the backlog has shrunk.
    """


class ClaimLost(PostroadError):
    """Another worker has taken over the message, so this worker must commit nothing."""


class MissingExtra(PostroadError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the `{extra}` extra: pip install 'postroad[{extra}]'")


def describe(error: BaseException) -> str:
    """Format an error as `Type: text`, even if its `__str__` raises."""
    try:
        text = str(error)
    except BaseException:
        text = "<its text cannot be shown>"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
