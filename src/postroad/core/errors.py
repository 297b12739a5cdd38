"""The errors that Postroad raises. Each message names the cause and the remedy."""


class PostroadError(Exception):
    """The base of every error that Postroad raises."""


class DeclarationError(PostroadError):
    """A message type, handler or setting is declared wrongly."""


class InvalidMessage(PostroadError):
    """A message does not match its type, or is past a limit."""


class StoreError(PostroadError):
    """The store cannot be used as it is set up."""


class StoreUnavailable(StoreError):
    """The store is unreachable or busy. The same call may succeed later."""


class Overloaded(PostroadError):
    """A subscription is at its `max_pending`, so nothing was sent. The same call may succeed later."""


class ClaimLost(PostroadError):
    """Another worker took the message over, so this one must commit nothing."""


class MissingExtra(PostroadError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the `{extra}` extra: pip install 'postroad[{extra}]'")


def describe(error: BaseException) -> str:
    """Any error as one text, even one whose own `__str__` fails."""
    try:
        text = str(error)
    except BaseException:
        text = "<its text cannot be shown>"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
