"""Which subscriptions take and send to which channels."""

from collections import defaultdict

import msgspec

from postroad.core.messages import topics
from postroad.operations.directory import Directory
from postroad.operations.reports.status import SubscriptionStatus, read_status
from postroad.operations.reports.traffic import RecentTraffic
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.monitoring import Send
from postroad.stores.admin.subscriptions import StoredRoute


class Node(msgspec.Struct):
    """A subscription in the flow map.

    Attributes:
        id: Its name as `bus/name`.
        status: Its counts and settings.
        takes: The channels that it takes.
        sends: The channels that its annotations say it sends to.
        is_tap: Whether it is a wire tap.
        handled_per_second: Messages handled, averaged over the last few seconds.
        failed_per_second: Failed attempts, averaged likewise.
        sent: The channels that it has recently sent to, in any way but as a reply.
        replied: The return addresses that it has recently replied to.
        patterns: The topic patterns that it subscribes to. `takes` has the channels known to match them.
    """

    id: str
    status: SubscriptionStatus
    takes: list[str]
    sends: list[str]
    is_tap: bool
    handled_per_second: float
    failed_per_second: float
    sent: list[str] = []
    replied: list[str] = []
    patterns: list[str] = []


class Channel(msgspec.Struct):
    """A channel in the flow map.

    Attributes:
        name: Its name, or a pattern that matches no known channel.
        kind: The kind of message that it is declared to carry.
        without_handler: How many commands wait on it for a handler.
    """

    name: str
    kind: str | None
    without_handler: int = 0


class FlowMap(msgspec.Struct):
    """The graph of channels and subscriptions.

    Attributes:
        channels: The channels, ordered by name.
        nodes: The subscriptions.
    """

    channels: list[Channel]
    nodes: list[Node]


def read_flow(reader: AdminReader, traffic: RecentTraffic) -> FlowMap:
    statuses, directory, now = read_status(reader, 1).subscriptions, Directory(reader), reader.now()
    by_name = {(each.bus, each.name): each for each in statuses}
    unhandled = {each.channel: each.waiting for each in statuses if not each.bus}
    routes: dict[int, list[StoredRoute]] = defaultdict(list)
    for route in reader.subscriptions.routes():
        routes[route.subscription].append(route)
    declared = {
        *unhandled,
        *(name for each in directory for name in each.declaration.emits),
        *(route.topic for own in routes.values() for route in own if not topics.is_pattern(route.topic)),
    }
    sends: dict[int, list[Send]] = defaultdict(list)
    for send in traffic.read(reader, declared):
        sends[send.sender].append(send)
    known = sorted({*declared, *(send.channel for each in directory for send in sends[each.id])})
    nodes = [
        Node(
            each.full_name,
            status,
            list(dict.fromkeys(name for route in routes[each.id] for name in _expand(route.topic, known))),
            each.declaration.emits,
            {route.role for route in routes[each.id]} == {"tap"},
            *reader.monitoring.current_rates(each.id, now),
            sent=[send.channel for send in sends[each.id] if not send.is_reply],
            replied=[send.channel for send in sends[each.id] if send.is_reply],
            patterns=[route.topic for route in routes[each.id] if topics.is_pattern(route.topic)],
        )
        for each in directory
        if (status := by_name.get((each.bus, each.name)))
    ]
    kinds = {channel.name: channel.kind for channel in reader.subscriptions.channels()}
    names = sorted({*known, *(name for node in nodes for name in node.takes)})
    return FlowMap([Channel(name, kinds.get(name), unhandled.get(name, 0)) for name in names], nodes)


def _expand(topic: str, channels: list[str]) -> list[str]:
    if not topics.is_pattern(topic):
        return [topic]
    return [channel for channel in channels if topics.matches(topic, channel)] or [topic]
