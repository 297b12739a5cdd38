"""A subscription's inputs: its channels, and how their messages are decoded."""

import typing
from typing import Any, Literal, NamedTuple, TypeAlias

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.functions import union_members
from postroad.core.messages import topics
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Envelope, Tombstone
from postroad.core.messages.raw import PROBLEM, RECORD_KEY, problem_prefix
from postroad.core.messages.replies import Fault
from postroad.core.messages.types import MessageType, is_message, message_type, type_named

# A handler is the only consumer of its channel.
# A subscriber shares the channel with others. Through a topic pattern it receives only events.
# A tap receives a copy of every message, but does not count as a command's handler.
# A relay receives events, and commands with no local handler, and publishes them to a broker.
Role: TypeAlias = Literal["handler", "subscriber", "tap", "relay"]


class Route(NamedTuple):
    topic: str
    role: Role


class Filtered(Exception):
    """The message is filtered out: a topic pattern or shared channel delivered a type that is not wanted."""


class UnknownChannel(InvalidMessage):
    """Only another version of this subscription's code handles the channel, as during a rolling deploy."""


class Inputs:
    def __init__(self, owner: str, annotation: Any, on: tuple[str, ...]) -> None:
        self.is_batch = typing.get_origin(annotation) is list
        members = union_members(typing.get_args(annotation)[0] if self.is_batch else annotation)
        self.takes_envelopes = Envelope in members
        self._takes_tombstones = Tombstone in members and len(members) > 1
        members = tuple(each for each in members if each is not Tombstone or not self._takes_tombstones)
        for member in members:
            if member is not Envelope and not is_message(member):
                raise DeclarationError(
                    f"{owner}: {getattr(member, '__name__', member)} is not a message. Mark its class with "
                    "@command, @event or @document, or take an Envelope"
                )
        if self.takes_envelopes and not on:
            raise DeclarationError(f"{owner} takes any Envelope, so say from where: on='some.channel'")
        declared = [message_type(member) for member in members if member not in (Envelope, Fault)]
        self.types = {each.name: each for each in declared}
        if len(self.types) < len(declared):
            raise DeclarationError(f"{owner} takes two classes with one message name: rename one")
        self.channels = self._channels(on)
        self.routes = self._routes(on)
        self._has_patterns = any(map(topics.is_pattern, on))
        if Fault in members:
            self.also_take(Fault)
        if not self.routes:
            raise DeclarationError(
                f"{owner} takes only a Fault, so name its return address: on='some.channel'"
            )

    @classmethod
    def private(cls, owner: str, message: type) -> "Inputs":
        """For a subscription that gets all its messages on a channel of its own."""
        inputs = cls(owner, message, ())
        inputs.channels, inputs.routes = {}, []
        return inputs

    def also_take(self, *classes: type) -> None:
        """Decode these types too, without subscribing to their own channels."""
        for cls in classes:
            if not is_message(cls):
                raise DeclarationError(
                    f"{cls!r} is not a message: mark it with @command, @event or @document"
                )
            self.types[message_type(cls).name] = message_type(cls)

    def _channels(self, on: tuple[str, ...]) -> dict[str, list[MessageType]]:
        """Return the channels that are named explicitly, each with the types expected on it."""
        if not on:
            return {name: [declared] for name, declared in self.types.items()}
        named = {topic: list(self.types.values()) for topic in on if not topics.is_pattern(topic)}
        for name, declared in self.types.items():
            if any(topics.matches(topic, name) for topic in on):
                named[name] = [declared]
        return named

    def _routes(self, on: tuple[str, ...]) -> list[Route]:
        routes = [Route(topic, "subscriber") for topic in on if topics.is_pattern(topic)]
        for channel, expected in self.channels.items():
            expected = expected or list(filter(None, [type_named(channel)]))
            shared = all(declared.kind == "event" for declared in expected)
            routes.append(Route(channel, "subscriber" if shared else "handler"))
        return routes

    def takes(self, delivery: Delivery) -> bool:
        """Whether the message is of a type that this code reads. Its body may still be invalid."""
        if self._has_patterns and delivery.channel.startswith(topics.OUTSIDE_REPLIES):
            return False
        if self.takes_envelopes or delivery.type in self.types:
            return True
        try:
            self._type_from_channel(delivery)
        except (Filtered, InvalidMessage):
            return False
        return True

    def takes_tombstones(self, channel: str) -> bool:
        """Whether a message of this channel reaches the code even if it has no body."""
        return self._takes_tombstones or (self.takes_envelopes and channel not in self.types)

    def decode(self, delivery: Delivery) -> Any:
        if self._has_patterns and delivery.channel.startswith(topics.OUTSIDE_REPLIES):
            raise Filtered
        problem = delivery.encoded_headers and delivery.intake_header(PROBLEM)
        if problem and problem.startswith(prefix := problem_prefix(delivery.body)):
            raise InvalidMessage(problem.removeprefix(prefix))
        if delivery.body is None and self._takes_tombstones:
            return Tombstone(delivery.channel, delivery.intake_header(RECORD_KEY) or delivery.message_key)
        declared = self.types.get(delivery.type)
        if declared is None:
            if self.takes_envelopes:
                return delivery.envelope()
            declared = self._type_from_channel(delivery)
        if delivery.body is None and declared.skips_tombstones:
            raise Filtered
        return declared.decode(delivery.body, delivery.version)

    def _type_from_channel(self, delivery: Delivery) -> MessageType:
        """Infer the type from the channel, because another system may use any type name."""
        expected = self.channels.get(delivery.channel)
        if expected is None and any(topics.matches(route.topic, delivery.channel) for route in self.routes):
            raise Filtered
        if expected is None and not delivery.channel.startswith("postroad."):
            raise UnknownChannel(
                f"this code of the handler does not take {delivery.channel!r}: deploy code that does, "
                "or discard the message"
            )
        known = type_named(delivery.type)
        if expected and len(expected) == 1 and known is None:
            return expected[0]
        if known and known.kind == "event" and Route(delivery.channel, "subscriber") in self.routes:
            raise Filtered
        raise InvalidMessage(
            f"its type is {delivery.type!r}, and the handler takes {' or '.join(map(repr, self.types))}"
        )
