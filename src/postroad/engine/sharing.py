"""Keeps a store that is one share of a service to its own keys, however a message came."""

from typing import Any

from postroad.brokers.share import RETURN_CHANNELS, Share
from postroad.core import topics
from postroad.core.delivery import Delivery
from postroad.core.messages import type_named
from postroad.core.outgoing import REPLIER, Outgoing
from postroad.core.subscription import Subscription
from postroad.engine import outcomes, screening

_CORRELATING = ("aggregator", "resequencer", "process")
_NO_KEY = "it has no key, so a repeat of it could reach another share's store: give its type a key="


def screen(
    bus: str, share: Share, subscription: Subscription, delivery: Delivery, errors: dict[int, BaseException]
) -> Any:
    """As `screening.screen`, which it calls for all that belongs here."""
    if delivery.channel.startswith(RETURN_CHANNELS) or subscription.pattern == "wire tap":
        return screening.screen(subscription, delivery, errors)
    if (key := delivery.message_key) and (owner := share.owner(key)) != share:
        if _is_own_event(bus, delivery):
            return screening.FILTERED  # the relay takes it to its owner
        why = f"its key belongs to share {owner}, and this is {share}: send it there, or through Kafka"
    elif (key := _correlation_key(subscription, delivery)) and (owner := share.owner(key)) != share:
        why = f"it is gathered by a key of share {owner}, and this is {share}: make by= its type's key="
    else:
        return screening.screen(subscription, delivery, errors)
    return outcomes.dead(delivery, subscription.options, "invalid", why)


def _is_own_event(bus: str, delivery: Delivery) -> bool:
    declared = type_named(delivery.type)
    is_event = declared is not None and declared.kind == "event"
    return is_event and delivery.source == bus and REPLIER not in delivery.headers


def _correlation_key(subscription: Subscription, delivery: Delivery) -> str | None:
    if subscription.pattern not in _CORRELATING or delivery.key == delivery.message_key:
        return None
    # The id of a split is no key of the application's, and stays in the store that made it.
    gathers_splits = any(topic.startswith(topics.EMPTY_SPLITS) for topic, _ in subscription.routes(""))
    return None if gathers_splits else delivery.key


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
