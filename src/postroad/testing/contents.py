"""What a test may ask about the store."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from postroad.core.errors import InvalidMessage
from postroad.core.messages.types import message_type, type_named
from postroad.core.runs.delivery import Reason, State
from postroad.stores.protocol import Store


@dataclass(frozen=True)
class Unfinished:
    """A message that one subscription has not finished with."""

    message: Any  # decoded, or its bytes if it fits no declared type
    id: str
    channel: str
    subscription: str | None  # None for a command that has no handler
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
    except InvalidMessage:
        return body
