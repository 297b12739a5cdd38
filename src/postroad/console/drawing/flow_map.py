"""The flow as a graph: a card for each subscription, and a pill where a line ends at no subscription."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from postroad.console.drawing.layout import Edge, Layout, lay_out
from postroad.core.messages import topics
from postroad.operations.reports.flow import FlowMap, Node

_CARD_HEIGHT, _PILL_HEIGHT = 58, 40
_MAX_CROSS_LINES = 12  # More lines between several senders and several consumers meet in a pill.
_MAX_PILLS = 5  # for the channels that only one sender uses, and nothing consumes


class Pill(NamedTuple):
    channels: list[str]
    role: Literal["untaken", "unhandled", "relayed", "caller", "junction"]
    waiting: int = 0


class Drawing(NamedTuple):
    layout: Layout
    cards: dict[str, Node]
    pills: dict[str, Pill]  # Their names start with a space, as no card's does.


def draw(flow: FlowMap) -> Drawing:
    """Draw a flow. It may be several stores' flows joined together, and so list a channel twice."""
    cards = {node.id: node for node in flow.nodes}
    waiting: Counter[str] = Counter()
    for channel in flow.channels:
        waiting[channel.name] += channel.without_handler
    takers = _takers(flow)
    pills = {f" {name}": Pill([name], "unhandled", count) for name, count in waiting.items() if count}
    channels: dict[tuple[str, str, bool], set[str]] = defaultdict(set)
    for (name, is_reply), senders in _senders(flow, takers).items():
        ends = [node.id for node in takers[name] if _has_lines(node)]
        pill = f" {name}"
        if not any(_consumes(node) for node in takers[name]):
            pills.setdefault(pill, Pill([name], _role(name, takers[name])))
            ends.append(pill)
        elif min(len(senders), len(ends)) > 1 and len(senders) * len(ends) > _MAX_CROSS_LINES:
            pills.setdefault(pill, Pill([name], "junction"))
            for end in ends:
                channels[pill, end, is_reply].add(name)
            ends = [pill]
        for sender in senders:
            for end in ends:
                if end != sender:
                    channels[sender, end, is_reply].add(name)
    edges = [Edge(start, end, tuple(sorted(names)), reply) for (start, end, reply), names in channels.items()]
    edges = _gather_pills(edges, pills)
    heights = dict.fromkeys(cards, _CARD_HEIGHT) | dict.fromkeys(pills, _PILL_HEIGHT)
    return Drawing(lay_out(heights, edges), cards, pills)


def _takers(flow: FlowMap) -> dict[str, list[Node]]:
    takers: dict[str, list[Node]] = defaultdict(list)
    for node in flow.nodes:
        # Another store's channels are not in `takes`, though a pattern may match them.
        matched = [
            channel.name
            for pattern in node.patterns
            for channel in flow.channels
            if topics.matches(pattern, channel.name)
        ]
        for name in {*node.takes, *matched}:
            takers[name].append(node)
    return takers


def _senders(flow: FlowMap, takers: dict[str, list[Node]]) -> dict[tuple[str, bool], set[str]]:
    """Who sends to each channel, and who replies to it."""
    public = {channel.name for channel in flow.channels if channel.kind in ("command", "event")}

    def declared(node: Node) -> Iterator[str]:
        # A handler's document goes to the return address if there is one, and then not to its channel.
        for name in node.sends:
            may_be_reply = name not in public and (node.replied or node.status.pattern == "handler")
            if not may_be_reply or any(_consumes(each) for each in takers[name]):
                yield name

    senders: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for node in flow.nodes:
        for name in (*declared(node), *node.sent):
            if not name.startswith(topics.EMPTY_SPLITS):  # These notices only accompany a splitter's parts.
                senders[name, False].add(node.id)
        for name in node.replied:
            senders[name, True].add(node.id)
    return senders


def _consumes(node: Node) -> bool:
    return not node.is_tap and node.status.pattern != "relay"


def _has_lines(node: Node) -> bool:
    """Relays and taps of a pattern may take every channel, and their lines would hide the flow."""
    return _consumes(node) or (node.is_tap and not node.patterns)


def _role(channel: str, takers: list[Node]) -> Literal["untaken", "relayed", "caller"]:
    if channel.startswith((*topics.REPLY_CHANNELS, f"{topics.REPLY_QUEUES}.")):
        return "caller"
    return "relayed" if any(node.status.pattern == "relay" for node in takers) else "untaken"


def _gather_pills(edges: list[Edge], pills: dict[str, Pill]) -> list[Edge]:
    """Replace a sender's many pills of one kind, such as a channel for each customer, with a single one."""
    arrivals = Counter(edge.end for edge in edges)
    alike: dict[tuple[str, str, bool], list[Edge]] = defaultdict(list)
    for edge in edges:
        if edge.end in pills and not pills[edge.end].waiting and arrivals[edge.end] == 1:
            alike[edge.start, pills[edge.end].role, edge.is_reply].append(edge)
    kept = set(edges)
    for group in alike.values():
        if len(group) > _MAX_PILLS:
            first, names = min(group), sorted(edge.channels[0] for edge in group)
            pill = pills[first.end]._replace(channels=names)
            for edge in group:
                kept.remove(edge)
                del pills[edge.end]
            pills[first.end] = pill
            kept.add(first._replace(channels=tuple(names)))
    return list(kept)
