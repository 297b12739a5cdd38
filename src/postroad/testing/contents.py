"""Reads the store's contents for a test's assertions."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from postroad.core.errors import CodecUnavailable, InvalidMessage
from postroad.core.messages.delivery import Reason, State
from postroad.core.messages.types import message_type, type_named
from postroad.stores.protocol import Store


@dataclass(frozen=True)
class Unfinished:
    """A message that one subscription has not handled, as listed by `Harness.waiting` and `Harness.dead`.

    Attributes:
        message: The decoded message, or its bytes if it fits no declared type.
        id: The message's id.
        channel: The channel that it was sent to.
        subscription: The subscription's name, or None for a command that has no handler.
        state: The delivery's state, such as `"ready"`, `"waiting"`, `"held"` or `"dead"`.
        attempts: How many attempts have failed.
        reason: Why it is a dead letter, such as `"failed"` or `"unmet"`.
        error: The text of the last error, if there was one.
        due_at: When its delay, backoff or wait ends, by the store's clock, if it has one.
    """

    message: Any
    id: str
    channel: str
    subscription: str | None
    state: State
    attempts: int
    reason: Reason | None
    error: str | None
    due_at: datetime | None


def sent(store: Store, cls: type, channel: str | None) -> list[Any]:
    declared = message_type(cls)
    stored = store.log.bodies_of_type(declared.name)
    return [declared.decode(each.body, each.version) for each in stored if channel in (None, each.channel)]


def unfinished(store: Store) -> list[Unfinished]:
    return [
        Unfinished(
            message=decoded(each.type, each.version, each.body),
            id=each.id,
            channel=each.channel,
            subscription=each.subscription,
            state=each.state,
            attempts=each.attempts,
            reason=each.reason,
            error=each.error,
            due_at=None if each.due_at is None else datetime.fromtimestamp(each.due_at, UTC),
        )
        for each in store.backlog.deliveries()
    ]


def decoded(type_name: str, version: int, body: bytes | None) -> Any:
    declared = type_named(type_name)
    try:
        return declared.decode(body, version) if declared else body
    except (InvalidMessage, CodecUnavailable):
        return body
