"""Decides which broker carries each of a bus's channels."""

import os
from collections.abc import Mapping

from postroad.brokers.bindings import Binding, Broker
from postroad.brokers.protocol import QUEUE_CHANNEL, Transport
from postroad.brokers.transports.registry import create_transport
from postroad.core.errors import DeclarationError
from postroad.core.messages import topics
from postroad.core.messages.types import type_named

INTERNAL_CHANNELS = (*topics.REPLY_CHANNELS, topics.EMPTY_SPLITS)


def checked_broker(broker: object) -> Broker | None:
    if broker is None or isinstance(broker, Transport):
        return broker
    if isinstance(broker, str):
        return broker.strip()
    # The error names only the type, because the object's repr may hold a password.
    what = f"the class {broker.__name__}" if isinstance(broker, type) else f"this {type(broker).__name__}"
    raise DeclarationError(
        f"{what} is no broker: give a URL, or an instance of a subclass of postroad.brokers.Transport"
    )


class Routing:
    """A bus's transports, each under a unique name, and the channels that each one carries."""

    def __init__(self, broker: Broker | None, bindings: Mapping[str, Binding]) -> None:
        self.transports: dict[str, Transport] = {}
        self._bindings = bindings
        self._names: dict[str | int, str] = {}
        self._default = self._add(os.environ.get("POSTROAD_BROKER", "").strip() if broker is None else broker)
        # A binding that has no broker is ignored, so that the application can still run on its own.
        self._bound = {
            topic: name
            for topic, binding in bindings.items()
            if (name := self._add(binding.broker) or self._default)
        }
        self.shard = next((each.shard for each in self.transports.values() if each.shard), None)
        if self.shard and list(self.transports) != [self._default]:
            raise DeclarationError(
                "with `share`, all messages must travel on the bus's own broker, as no other keeps a key "
                "to its store: take broker= out of each bind"
            )
        for topic, name in self._bound.items():
            if place := bindings[topic].place:
                self.transports[name] = self.transports[name].with_routes({topic: place})

    def _add(self, broker: Broker | None) -> str | None:
        """Return the broker's name, and add its transport if it is new."""
        if broker is None or broker == "":
            return None
        key = broker if isinstance(broker, str) else id(broker)  # A transport need not be hashable.
        if key not in self._names:
            transport = create_transport(broker) if isinstance(broker, str) else broker
            # Health is recorded by name, so two virtual hosts on one server must not have the same name.
            name = transport.name
            name = f"{name} ({len(self.transports) + 1})" if name in self.transports else name
            self._names[key], self.transports[name] = name, transport
        return self._names[key]

    def outgoing_topics(self) -> list[str]:
        """The channels and patterns that the relay subscribes to."""
        internal = [f"{prefix}#" for prefix in INTERNAL_CHANNELS]
        return ["#", *internal] if self._default else [*self._bound, f"{QUEUE_CHANNEL}.#", *internal]

    def broker_of(self, channel: str) -> str | None:
        """The name of the channel's broker. Its own binding comes first, then the first matching pattern."""
        if channel in self._bound:
            return self._bound[channel]
        if channel.startswith(f"{QUEUE_CHANNEL}."):
            return next((name for name, each in self.transports.items() if each.has_reply_queues), None)
        for topic, name in self._bound.items():
            if topics.matches(topic, channel):
                return name
        return next(iter(self.transports)) if channel.startswith(INTERNAL_CHANNELS) else self._default

    def places_on(self, broker: str) -> dict[str, Binding]:
        """The bindings to a broker's places, by channel."""
        return {
            topic: self._bindings[topic]
            for topic, name in self._bound.items()
            if name == broker and self._bindings[topic].place
        }

    def allows(self, channel: str, direction: str) -> bool:
        """Whether a channel's messages may travel "in" or "out"."""
        if (declared := type_named(channel)) and declared.is_local:
            return False
        matching = (each for topic, each in self._bindings.items() if topics.matches(topic, channel))
        binding = self._bindings.get(channel) or next(matching, None)
        return binding is None or binding.direction in (direction, "both")

    def consumes_from(self, broker: str, topic: str) -> bool:
        """Whether messages for a channel or pattern can come from the named broker."""
        if not self.allows(topic, "in"):
            return False
        if topics.is_pattern(topic) or topic.startswith(INTERNAL_CHANNELS):
            return True
        return self.broker_of(topic) == broker
