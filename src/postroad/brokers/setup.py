"""Builds what brokers add to an application: one relay, and an intake and a link for each broker."""

import copy
from collections.abc import Iterable, Iterator, Sequence

from postroad.brokers import mapping
from postroad.brokers.bindings import Binding
from postroad.brokers.conversion import Converter
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.monitoring import BrokerMonitor
from postroad.brokers.protocol import Interest
from postroad.brokers.relay.forwarding import forwarding
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.relay.subscription import Relay
from postroad.brokers.replay import BrokerReplay, ReplayableBroker
from postroad.brokers.routing import INTERNAL_CHANNELS, Routing
from postroad.brokers.sharding import ShardCheck
from postroad.core.messages import topics
from postroad.core.messages.replies import reply_channel
from postroad.core.subscriptions.subscription import Subscription
from postroad.sending.intake import Source
from postroad.worker.middleware_protocol import Extension


def broker_parts(
    bus: str, routing: Routing, subscriptions: Sequence[Subscription]
) -> tuple[Relay, list[Source], list[Extension]]:
    interests = list(dict.fromkeys(_interests(bus, subscriptions)))
    # Backpressure admits a whole batch if there is room for one message, so the batch must be small.
    batch_limit = min(filter(None, (each.options.max_pending for each in subscriptions)), default=None)
    links, histories, sources = {}, [], list[Source]()
    for name, transport in routing.transports.items():
        places = routing.places_on(name)
        wanted = [each for each in interests if routing.consumes_from(name, each.channel)]
        ordered = _ordered_channels(bus, subscriptions, {each.channel for each in wanted})
        if ordered or batch_limit:
            transport = copy.copy(transport)
            # Not assigned, because a subclass may be a frozen dataclass.
            vars(transport).update(ordered_channels=ordered, batch_limit=batch_limit)
        links[name] = BrokerLink(name, transport, bus, mapping.consumed(places, wanted))
        mapper = mapping.Mapper(bus, places, _tombstone_channels(bus, subscriptions, places))
        link, converter = links[name], Converter(mapper, wanted)
        unread = _unread(places.values(), wanted)
        sources += [BrokerIntake(link, converter, routing.shard, unread), link, BrokerMonitor(link)]
        if transport.keeps_history:
            histories.append(ReplayableBroker(link, converter, places))
    extensions: list[Extension] = [forwarding]
    if shard := routing.shard:
        extensions.append(lambda service, runner, _: ShardCheck(bus, shard, runner.subscription))
    if histories:
        sources.append(BrokerReplay(histories, routing.shard))
    return Relay(routing, links), sources, extensions


def _unread(bindings: Iterable[Binding], wanted: Sequence[Interest]) -> list[Binding]:
    """The bindings that are only for reading, and that no subscription reads."""
    taken = {each.channel for each in wanted}
    return [
        each for each in dict.fromkeys(bindings) if each.direction == "in" and taken.isdisjoint(each.channels)
    ]


def _tombstone_channels(bus: str, subscriptions: Sequence[Subscription], bound: Iterable[str]) -> list[str]:
    """The channels on which a handler takes tombstones, first those on which the fewest others do not."""
    refusals = {}
    for channel in bound:
        taken = [
            each.inputs.takes_tombstones(channel)
            for each in subscriptions
            if any(role != "tap" and topics.matches(topic, channel) for topic, role in each.routes(bus))
        ]
        if any(taken):
            refusals[channel] = taken.count(False)
    return sorted(refusals, key=refusals.__getitem__)


def _ordered_channels(bus: str, subscriptions: Sequence[Subscription], wanted: set[str]) -> frozenset[str]:
    """The channels and patterns of each subscription that takes more than one channel."""
    ordered: set[str] = set()
    for subscription in subscriptions:
        taken = {
            topic for topic, _ in subscription.routes(bus) if not topic.startswith(INTERNAL_CHANNELS)
        } & wanted
        if len(taken) > 1 or any(map(topics.is_pattern, taken)):
            ordered |= taken
    return frozenset(ordered)


def _interests(bus: str, subscriptions: Sequence[Subscription]) -> Iterator[Interest]:
    """A wire tap adds no interest, because it sees only the messages that pass through its own store."""
    yield Interest(reply_channel(bus), "event")
    for subscription in subscriptions:
        for topic, role in subscription.routes(bus):
            if role == "subscriber":
                yield Interest(topic, "event")
            elif role == "handler" and (subscription.sends_requests or not topic.startswith(topics.PRIVATE)):
                kinds = {declared.kind for declared in subscription.inputs.channels.get(topic, ())}
                yield Interest(topic, "command" if "command" in kinds else "document")
