"""Which broker carries each of a bus's channels, and under what name there."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from postroad.brokers.address import BrokerAddress
from postroad.brokers.protocol import QUEUE_CHANNEL, Place, Routes, Topic
from postroad.brokers.shard import Share
from postroad.core.errors import DeclarationError
from postroad.core.messages import topics

# Postroad's own channels that other services send to. No pattern of a user's takes them.
BETWEEN_SERVICES = (topics.OUTSIDE_REPLIES, topics.PRIVATE, topics.EMPTY_SPLITS)

_FITTING = {"amqp": "a Queue or an Exchange", "kafka": "a Topic"}


class Binding(NamedTuple):
    place: Place | None
    broker: str | None  # None is the bus's own


class Wiring:
    def __init__(self, broker: str | None, bindings: Mapping[str, Binding]) -> None:
        """With no broker to be on, a binding does nothing, so the application still runs by itself."""
        self._default = (os.environ.get("POSTROAD_BROKER", "") if broker is None else broker).strip()
        self._brokers = {
            topic: url for topic, binding in bindings.items() if (url := binding.broker or self._default)
        }
        self._places = {topic: place for topic in self._brokers if (place := bindings[topic].place)}
        self.urls = list(dict.fromkeys(filter(None, [self._default, *self._brokers.values()])))
        self._families = {url: BrokerAddress.parse(url).family for url in self.urls}
        self.share = next(filter(None, (Share.of(BrokerAddress.parse(url)) for url in self.urls)), None)
        if self.share and self.urls != [self._default]:
            raise DeclarationError(
                "with `share`, all messages must travel on the bus's own broker, as no other keeps a key "
                "to its store: take broker= out of each bind"
            )
        for channel, place in self._places.items():
            url = self._brokers[channel]
            if isinstance(place, Topic) != (self._families[url] == "kafka"):
                raise DeclarationError(
                    f"{channel!r} is bound to {place}, but its broker is {BrokerAddress.parse(url)}: "
                    f"bind it to {_FITTING[self._families[url]]}, or give bind a broker="
                )

    def outgoing_topics(self) -> list[str]:
        own = [f"{prefix}#" for prefix in BETWEEN_SERVICES]
        return ["#", *own] if self._default else [*self._brokers, f"{QUEUE_CHANNEL}.#", *own]

    def broker_of(self, channel: str) -> str | None:
        """A channel's own binding counts first, and then the first pattern that it matches."""
        if channel in self._brokers:
            return self._brokers[channel]
        if channel.startswith(f"{QUEUE_CHANNEL}."):
            return next((url for url in self.urls if self._families[url] == "amqp"), None)
        for topic, url in self._brokers.items():
            if topics.matches(topic, channel):
                return url
        return self.urls[0] if self._default or channel.startswith(BETWEEN_SERVICES) else None

    def may_bring(self, url: str, topic: str) -> bool:
        """Whether messages for this channel or pattern can come from the broker."""
        if topics.is_pattern(topic) or topic.startswith(BETWEEN_SERVICES):
            return True
        return self.broker_of(topic) == url

    def routes(self, url: str) -> Routes:
        return {channel: place for channel, place in self._places.items() if self._brokers[channel] == url}
