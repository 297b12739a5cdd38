"""The event that tells of a dead letter."""

import msgspec

from postroad.core.messages.types import event

DEAD_CHANNEL = "postroad.dead"


@event(DEAD_CHANNEL)
class DeadLettered(msgspec.Struct, frozen=True):
    """A message has become a dead letter. Nothing that comes of this event causes another."""

    id: str
    ref: str  # names the letter to `postroad dead`
    bus: str  # these two are empty for a message that no handler takes
    subscription: str
    channel: str
    key: str | None
    reason: str
    error: str
    attempts: int


def letter_ref(message: int, subscription: int) -> str:
    return f"@{message}.{subscription}"
