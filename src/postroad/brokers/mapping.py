"""Gives each message from another system's place its channel, type, key and id."""

from collections.abc import Mapping, Sequence

import msgspec

from postroad.brokers.bindings import Binding, RawFunction
from postroad.brokers.protocol import Exchange, Interest, Received
from postroad.brokers.wire import as_name
from postroad.core import limits
from postroad.core.errors import CodecUnavailable, DeclarationError, describe
from postroad.core.messages import topics
from postroad.core.messages.keys import key_text
from postroad.core.messages.raw import Raw
from postroad.core.messages.types import is_message, message_type, type_named


class _NoType(Exception):
    pass


def consumed(bindings: Mapping[str, Binding], interests: Sequence[Interest]) -> list[Interest]:
    """The interests to give a transport. One channel stands for all that arrive from a place alike.

    A message that fits no type stays on that channel, so a sensitive one is preferred, which masks it.
    """
    found, readers = [], {}
    for interest in sorted(interests, key=lambda each: not _is_sensitive(each.channel)):
        binding = bindings.get(interest.channel)
        if binding is None or not binding.is_one_stream:
            found.append(interest)
        elif binding.place not in readers:
            readers[binding.place] = binding
            found.append(interest)
        elif (other := readers[binding.place]) != binding:
            raise DeclarationError(
                f"{other.channels[0]!r} and {interest.channel!r} are both read from {binding.place}, "
                "so a message could be either: bind them together, as in bus.bind(A | B, place, type=...)"
            )
    return found


class Mapper:
    """For one broker. `bindings` are those with a place, by channel.

    A tombstone whose type is unknown goes to the first of `tombstone_channels` that its binding has.
    """

    def __init__(
        self, bus: str, bindings: Mapping[str, Binding], tombstone_channels: Sequence[str] = ()
    ) -> None:
        self._bus = bus
        self._tombstone_channels = tombstone_channels
        self._bindings = {name: each for name, each in bindings.items() if each.direction != "out"}
        # An exchange may ignore routing keys, so its message could belong to any channel that is bound to it.
        self._candidates = {
            name: [
                other
                for other, each in self._bindings.items()
                if each == binding or _share_exchange(each, binding)
            ]
            for name, binding in self._bindings.items()
        }

    def is_bound(self, channel: str) -> bool:
        return channel in self._bindings

    def has_key_function(self, channel: str) -> bool:
        return (binding := self._bindings.get(channel)) is not None and binding.key is not None

    def map(self, received: Received) -> Received | None:
        """None for a message to skip."""
        envelope = received.envelope
        if (binding := self._bindings.get(envelope.channel)) is None or received.problem:
            return received
        candidates = self._candidates[envelope.channel]
        is_stray = self._is_stray(received, candidates)
        if len(candidates) == 1 and not (binding.type or binding.key or binding.id or is_stray):
            return received
        if envelope.source == self._bus and envelope.type in candidates:  # our own message, a duplicate
            return received._replace(envelope=msgspec.structs.replace(envelope, channel=envelope.type))
        raw = received.raw or _raw_of(received)
        try:
            if is_stray:
                raise _NoType(
                    f"its routing key {raw.routing_key!r:.100} is not that of {binding.place}: remove the "
                    "old binding, or leave routing_key= out if the exchange ignores it"
                )
            channel = self._channel(received, raw, binding, candidates)
            binding = self._bindings[channel]
            key, id = _name(binding.key, raw), _name(binding.id, raw)
        except _NoType as error:
            return None if binding.unknown == "skip" else _unmapped(received, str(error))
        except CodecUnavailable:
            raise
        except Exception as error:
            return _unmapped(received, f"a function of its binding failed: {describe(error)}")
        envelope = msgspec.structs.replace(
            envelope,
            channel=channel,
            type=channel if len(candidates) > 1 or binding.type else envelope.type,
            key=key or envelope.key,
            id=id or envelope.id,
        )
        return received._replace(envelope=envelope, identity="carried" if id else received.identity)

    def _channel(self, received: Received, raw: Raw, binding: Binding, candidates: list[str]) -> str:
        if function := binding.type:
            try:
                chosen = function(raw)
            except Exception:
                if raw.body is not None:
                    raise
                # The function needs a body, and a tombstone has none.
                return self._tombstone_channel(received, binding)
            if chosen is None and raw.body is None and not raw.headers:
                return self._tombstone_channel(received, binding)
            if channel := _channel_named(chosen, binding.channels):
                return channel
            raise _NoType(
                f"it fits no type: type= gave {chosen!r:.100}, and not one of {', '.join(binding.channels)}"
            )
        if len(candidates) == 1:
            return candidates[0]
        if received.has_type and (channel := _channel_named(received.envelope.type, candidates)):
            return channel
        routed = [each for each in candidates if self._is_routed_to(each, raw.routing_key)]
        if len(routed) == 1:
            return routed[0]
        raise _NoType(
            f"it fits no single type: neither its type nor its routing key tells which of "
            f"{', '.join(candidates)} it is. Bind them together, with type="
        )

    def _tombstone_channel(self, received: Received, binding: Binding) -> str:
        channel = next((each for each in self._tombstone_channels if each in binding.channels), None)
        if channel is None and binding.unknown == "skip":
            raise _NoType("it is a tombstone, and no handler takes those")
        return channel or received.envelope.channel

    def _is_stray(self, received: Received, candidates: list[str]) -> bool:
        """Whether all its exchange's bindings name a routing key, and it has another."""
        return received.raw is not None and all(
            getattr(self._bindings[each].place, "routing_key", None)
            and not self._is_routed_to(each, received.raw.routing_key)
            for each in candidates
        )

    def _is_routed_to(self, channel: str, routing_key: object) -> bool:
        pattern = getattr(self._bindings[channel].place, "routing_key", None)
        return isinstance(routing_key, str) and topics.matches(
            channel if pattern is None else pattern, routing_key
        )


def _is_sensitive(channel: str) -> bool:
    return bool((declared := type_named(channel)) and declared.sensitive)


def _unmapped(received: Received, why: str) -> Received:
    remedy = "A retry does not ask the binding again: discard it, or use `postroad dead edit --type TYPE`"
    return received._replace(problem=limits.storable(f"{why}. {remedy}"))


def _share_exchange(one: Binding, other: Binding) -> bool:
    return (
        isinstance(one.place, Exchange)
        and isinstance(other.place, Exchange)
        and one.place.name == other.place.name
    )


def _channel_named(chosen: object, channels: Sequence[str]) -> str | None:
    """`chosen` is a class, or the name of a class or a channel."""
    if isinstance(chosen, type):
        chosen = message_type(chosen).name if is_message(chosen) else None
    name = as_name(chosen) if isinstance(chosen, str | bytes) else None
    by_class = [each for each in channels if (declared := type_named(each)) and declared.cls.__name__ == name]
    return name if name in channels else by_class[0] if len(by_class) == 1 else None


def _name(function: RawFunction | None, raw: Raw) -> str | None:
    value = function(raw) if function else None
    return None if value is None else as_name(value if isinstance(value, bytes) else key_text(value))


def _raw_of(received: Received) -> Raw:
    envelope = received.envelope
    headers = {
        name: value.encode() if isinstance(value, str) else value for name, value in envelope.headers.items()
    }
    return Raw(
        body=envelope.body, key=None if envelope.key is None else envelope.key.encode(), headers=headers
    )
