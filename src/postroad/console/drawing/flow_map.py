"""The flow as a graph: a card for each subscription, and a pill for each channel with no consumer."""

from typing import NamedTuple

from postroad.console.drawing.layout import Edge, Layout, lay_out
from postroad.operations.reports.overview import Channel, FlowMap, Node

_CARD_HEIGHT, _PILL_HEIGHT = 62, 26


class Drawing(NamedTuple):
    layout: Layout
    cards: dict[str, Node]
    pills: dict[str, Channel]
    edges: dict[Edge, list[str]]  # the channels that each edge stands for


def draw(flow: FlowMap) -> Drawing:
    cards = {node.id: node for node in flow.nodes}
    consumers: dict[str, list[str]] = {}
    for node in flow.nodes:
        # Taps and relays may consume every channel, and their edges would hide the flow.
        if not node.is_tap and node.status.pattern != "relay":
            for channel in node.takes:
                consumers.setdefault(channel, []).append(node.id)
    sent = {channel for node in flow.nodes for channel in node.sends}
    pills = {
        channel.name: channel
        for channel in flow.channels
        if channel.name not in consumers and (channel.name in sent or channel.without_handler)
    }
    edges: dict[Edge, list[str]] = {}
    for node in flow.nodes:
        for name in node.sends:
            for consumer in consumers.get(name, [name]):
                if consumer != node.id:
                    edges.setdefault((node.id, consumer), []).append(name)
    heights = dict.fromkeys(cards, _CARD_HEIGHT) | dict.fromkeys(pills, _PILL_HEIGHT)
    return Drawing(lay_out(heights, list(edges)), cards, pills, edges)
