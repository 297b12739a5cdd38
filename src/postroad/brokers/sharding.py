"""Keeps other shards' keys out of a shard's handlers, whether they come from the broker or a local send."""

from functools import partial
from typing import Any

from postroad.brokers.protocol import Shard
from postroad.core.messages import topics
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import REPLIER, Outgoing
from postroad.core.messages.topics import REPLY_CHANNELS
from postroad.core.messages.types import type_named
from postroad.core.subscriptions.subscription import Subscription
from postroad.worker import failure_policy
from postroad.worker.middleware_protocol import Middleware, Screen
from postroad.worker.screening import FILTERED

_CORRELATING = ("aggregator", "resequencer", "process", "workflow")
_NO_KEY = "it has no key, so a duplicate could reach another shard's store: give its type a key="


def admits(bus: str, shard: Shard, message: Outgoing) -> bool:
    """Whether to store a message from the broker. A message for another shard is stored, marked invalid."""
    if message.invalid or message.channel.startswith(REPLY_CHANNELS):
        return True
    if message.key is None:
        if message.source == bus and message.kind == "event":
            return False  # The shard that sent this event has handled it.
        message.invalid = _NO_KEY
    elif (owner := shard.owner(message.key)) != shard:
        message.invalid = f"its key belongs to share {owner}, and it came to {shard}: {shard.remedy}"
        if message.source == bus:  # Otherwise the store would skip it as a duplicate or as its own event.
            message.source = message.scope = f"{bus} (misplaced)"
    return True


class ShardCheck(Middleware):
    def __init__(self, bus: str, shard: Shard, subscription: Subscription) -> None:
        self._bus = bus
        self._shard = shard
        self._subscription = subscription

    def around_screening(self, screen: Screen) -> Screen:
        return screen if self._subscription.pattern == "wire tap" else partial(self._check, screen)

    def _check(self, screen: Screen, delivery: Delivery) -> Any:
        shard, subscription = self._shard, self._subscription
        if delivery.channel.startswith(REPLY_CHANNELS):
            return screen(delivery)
        if (key := delivery.message_key) and (owner := shard.owner(key)) != shard:
            if _is_own_event(self._bus, delivery):
                return FILTERED  # The relay takes the event to the shard that owns it.
            why = f"its key belongs to share {owner}, and this is {shard}: send it there, or via the broker"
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
    # A split's id is not one of the application's keys, and it stays in the store that made the split.
    gathers_splits = any(topic.startswith(topics.EMPTY_SPLITS) for topic, _ in subscription.routes(""))
    return None if gathers_splits else delivery.key
