"""The event that announces a dead letter."""

import msgspec

from postroad.core.messages.types import event

DEAD_CHANNEL = "postroad.dead"


@event(DEAD_CHANNEL)
class DeadLettered(msgspec.Struct, frozen=True):
    """An event that is published for each dead letter, once any handler on the store subscribes to it.

    If this event or a message that it causes is dead-lettered, no further event is published.

    Attributes:
        id: The id of the dead-lettered message.
        ref: The reference that identifies the dead letter to `postroad dead`.
        bus: The bus of the subscription. It is empty for a message that has no handler.
        subscription: The subscription's name. It is empty for a message that has no handler.
        channel: The message's channel.
        key: The message's key, if it has one.
        reason: Why it is a dead letter, such as `failed`, `invalid` or `expired`.
        error: The text of the last error.
        attempts: The number of failed attempts.
    """

    id: str
    ref: str
    bus: str
    subscription: str
    channel: str
    key: str | None
    reason: str
    error: str
    attempts: int


def dead_letter_ref(message: int, subscription: int) -> str:
    return f"@{message}.{subscription}"
