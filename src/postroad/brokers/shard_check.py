"""Keeps a store that is one shard of a service to its own keys, however a message came."""

from functools import partial
from typing import Any

from postroad.brokers.shard import RETURN_CHANNELS, Share
from postroad.core.handlers.subscription import Subscription
from postroad.core.messages import topics
from postroad.core.messages.outgoing import REPLIER, Outgoing
from postroad.core.messages.types import type_named
from postroad.core.runs.delivery import Delivery
from postroad.worker import failure_policy
from postroad.worker.middleware.protocol import Middleware, Screen
from postroad.worker.screening import FILTERED

_CORRELATING = ("aggregator", "resequencer", "process")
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


class ShardCheck(Middleware):
    def __init__(self, bus: str, shard: Share, subscription: Subscription) -> None:
        self._bus = bus
        self._shard = shard
        self._subscription = subscription

    def around_screening(self, screen: Screen) -> Screen:
        return screen if self._subscription.pattern == "wire tap" else partial(self._check, screen)

    def _check(self, screen: Screen, delivery: Delivery) -> Any:
        shard, subscription = self._shard, self._subscription
        if delivery.channel.startswith(RETURN_CHANNELS):
            return screen(delivery)
        if (key := delivery.message_key) and (owner := shard.owner(key)) != shard:
            if _is_own_event(self._bus, delivery):
                return FILTERED  # the relay takes it to its owner
            why = f"its key belongs to share {owner}, and this is {shard}: send it there, or through Kafka"
        elif (key := _correlation_key(subscription, delivery)) and (owner := shard.owner(key)) != shard:
            why = f"it is gathered by a key of share {owner}, and this is {shard}: make by= its type's key="
        else:
            return screen(delivery)
        return failure_policy.dead(delivery, subscription.options, "invalid", why)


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
