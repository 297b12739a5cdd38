"""What a service consumes and produces, as plain data for its contracts file, the store and AsyncAPI."""

from collections.abc import Iterable, Sequence

import msgspec

from postroad.core.messages import topics
from postroad.core.messages.types import Kind, MessageType, declared_types, type_named
from postroad.core.serialization.content_types import JSON
from postroad.core.serialization.schemas import Schema
from postroad.core.subscriptions.inputs import Role
from postroad.core.subscriptions.subscription import Subscription

_INTERNAL = "postroad."  # the prefix of internal types and channels


class MessageContract(msgspec.Struct, omit_defaults=True):
    kind: Kind
    version: int
    key: list[str]
    id: list[str]
    upcasts: list[int]  # the versions that have an upcaster
    schema: Schema | None
    content_type: str = JSON
    tenant: list[str] = []

    @classmethod
    def of(cls, declared: MessageType) -> "MessageContract":
        key, id, tenant = (
            declared.written(fields)
            for fields in (declared.key_fields, declared.id_fields, declared.tenant_fields)
        )
        upcasts, content_type = declared.upcasters.versions, declared.codec.content_type
        return cls(declared.kind, declared.version, key, id, upcasts, declared.schema, content_type, tenant)


class SubscriptionContract(msgspec.Struct):
    pattern: str
    on: dict[str, Role]  # by channel or topic pattern
    takes: list[str]
    replies: list[str]  # the types in `takes` that arrive only as replies to its own requests
    takes_envelopes: bool
    sends: dict[str, list[str]]  # the types known to be sent, by channel

    @classmethod
    def of(cls, subscription: Subscription, bus: str) -> "SubscriptionContract":
        on = {topic: role for topic, role in subscription.routes(bus) if not topic.startswith(_INTERNAL)}
        takes = _public(subscription.inputs.types)
        expected = {each.name for types in subscription.inputs.channels.values() for each in types}
        returned = _public(sent.name for function in subscription.functions for sent in function.sends)

        def types_on(channel: str) -> list[str]:
            if returned and channel == subscription.options.to:
                return returned
            return [channel] if type_named(channel) else [name for name in takes if name in expected]

        return cls(
            subscription.pattern,
            on,
            takes,
            [] if any(map(topics.is_pattern, on)) else [name for name in takes if name not in expected],
            subscription.inputs.takes_envelopes,
            {channel: types_on(channel) for channel in _public(subscription.emits())},
        )

    def listens(self, channel: str, kind: Kind) -> list[str]:
        """Return the topics through which the subscription receives this kind of message from a channel."""
        return [
            topic
            for topic, role in self.on.items()
            if topic == channel
            or (
                topics.is_pattern(topic)
                and (kind == "event" or role == "tap")
                and topics.matches(topic, channel)
            )
        ]


class Contract(msgspec.Struct):
    messages: dict[str, MessageContract]
    subscriptions: dict[str, SubscriptionContract]
    sends: list[str]  # types that are passed to `send`, and so appear in no return annotation

    def __post_init__(self) -> None:
        taken = {name for each in self.subscriptions.values() for name in each.takes}
        if unknown := (taken | {name for _, name in self.outputs()}) - self.messages.keys():
            raise ValueError(f"it uses the message {min(unknown)!r} and does not describe it")

    @classmethod
    def of(
        cls, bus: str, subscriptions: Sequence[Subscription], sends: Sequence[MessageType] | None
    ) -> "Contract":
        """Describe a bus. With `sends` None, every declared type that no subscription uses counts as sent."""
        own = [each for each in subscriptions if not each.name.startswith(_INTERNAL)]
        described = {each.name: SubscriptionContract.of(each, bus) for each in own}
        named = [name for each in described.values() for names in each.sends.values() for name in names]
        used = {name: declared for name in named if (declared := type_named(name))}
        used |= {sent.name: sent for each in own for function in each.functions for sent in function.sends}
        used |= {name: declared for each in own for name, declared in each.inputs.types.items()}
        if sends is None:
            sends = [declared for declared in declared_types() if declared.name not in used]
        used |= {declared.name: declared for declared in sends}
        return cls(
            {name: MessageContract.of(used[name]) for name in _public(used)},
            dict(sorted(described.items())),
            _public(declared.name for declared in sends),
        )

    def outputs(self) -> list[tuple[str, str]]:
        """Return every pair of a channel and a type that the service sends there."""
        returned = (
            (channel, name)
            for each in self.subscriptions.values()
            for channel, names in each.sends.items()
            for name in names
        )
        return sorted({*returned, *((name, name) for name in self.sends)})


def _public(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if not name.startswith(_INTERNAL)})
