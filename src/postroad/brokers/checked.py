"""Checks that a transport follows `protocol`, so that a bug in one gets an error that names it."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from postroad.brokers.protocol import (
    BrokerError,
    BrokerUnavailable,
    Departure,
    Interest,
    Outcome,
    Received,
    Transport,
)
from postroad.core.errors import PostroadError

_EXPECTED = {
    "publisher": "an object with publish and close",
    "consumer": "an object with receive, acknowledge, is_drained and close",
    "publish": 'a list with one Outcome for each message: "confirmed", "later" or "undeliverable"',
    "receive": "a list of Received",
    "is_drained": "True or False",
}


class TransportBug(BrokerError):
    """The transport broke the port's contract, so connecting again will not help."""


def call(owner: Any, method: str, *arguments: Any, fits: Callable[[Any], bool] | None = None) -> Any:
    """Call a method of a transport or of one of its connections. Raises only Postroad's own errors."""
    name = f"{type(owner).__name__}.{method}"
    if not hasattr(owner, method):
        raise TransportBug(f"{name} is missing: see the methods in postroad.brokers.protocol")
    try:
        result = getattr(owner, method)(*arguments)
    except PostroadError:
        raise
    except Exception as error:
        # The error's own text is left out, because a client library may quote a URL with its password.
        place = traceback.extract_tb(error.__traceback__)[-1]
        raised = f"{name} raised {type(error).__name__} at {place.filename}:{place.lineno}"
        if isinstance(error, OSError | EOFError):
            raise BrokerUnavailable(raised) from None
        raise TransportBug(f"{raised}: make it raise BrokerUnavailable or BrokerError") from None
    if fits and not fits(result):
        raise TransportBug(f"{name} returned the wrong {type(result).__name__}: return {_EXPECTED[method]}")
    return result


class CheckedPublisher:
    def __init__(self, transport: Transport) -> None:
        self._publisher = call(transport, "publisher", fits=lambda found: hasattr(found, "close"))

    def set_time(self, now: float, asked_at: float) -> None:
        call(self._publisher, "set_time", now, asked_at)

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        def fits(found: Any) -> bool:
            statuses = ("confirmed", "later", "undeliverable")
            is_list = _is_list_of(Outcome, found) and len(found) == len(batch)
            return is_list and all(each.status in statuses for each in found)

        return list(call(self._publisher, "publish", batch, fits=fits))

    def close(self) -> None:
        with suppress(PostroadError):  # The connection is being given up anyway.
            call(self._publisher, "close")


class CheckedConsumer:
    def __init__(self, transport: Transport, service: str, interests: Sequence[Interest]) -> None:
        self._consumer = call(
            transport, "consumer", service, interests, fits=lambda found: hasattr(found, "close")
        )

    def receive(self, limit: int, timeout: float) -> list[Received]:
        return list(call(self._consumer, "receive", limit, timeout, fits=partial(_is_list_of, Received)))

    def acknowledge(self) -> None:
        call(self._consumer, "acknowledge")

    def is_drained(self) -> bool:
        return bool(call(self._consumer, "is_drained", fits=lambda found: found is not None))

    def close(self) -> None:
        with suppress(PostroadError):
            call(self._consumer, "close")


def _is_list_of(cls: type, found: Any) -> bool:
    return isinstance(found, list | tuple) and all(isinstance(each, cls) for each in found)
