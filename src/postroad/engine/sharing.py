"""Checks that a message from the broker has come to the shard that owns its key."""

from postroad.brokers.share import RETURN_CHANNELS, Share
from postroad.core.outgoing import Outgoing

_NO_KEY = "it has no key, so a repeat of it could reach another share's store: give its type a key="


def admits(bus: str, share: Share, message: Outgoing) -> bool:
    """Whether to store a message from the broker. One that has come to the wrong share is marked invalid."""
    if message.invalid or message.channel.startswith(RETURN_CHANNELS):
        return True
    if message.key is None:
        if message.source == bus and message.kind == "event":
            return False  # the store that sent it has handled it
        message.invalid = _NO_KEY
    elif (owner := share.owner(message.key)) != share:
        message.invalid = (
            f"its key belongs to share {owner}, and it came to {share}: send it again with its key as the "
            "record's, and the Java client's partitioner (murmur2_random in librdkafka)"
        )
        if message.source == bus:  # as a repeat, or as its own event, this store would pass over it
            message.source = message.scope = f"{bus} (misplaced)"
    return True
