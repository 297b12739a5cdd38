"""The flow as boxes and lines: a card for each subscription, and a pill for a channel that none takes."""

from typing import NamedTuple

from postroad.console.layout import Edge, Layout, lay_out
from postroad.operations.reports.overview import Channel, FlowMap, Node

_CARD, _PILL = 62, 26


class Drawing(NamedTuple):
    layout: Layout
    cards: dict[str, Node]
    pills: dict[str, Channel]
    lines: dict[Edge, list[str]]  # with the channels that each stands for


def draw(flow: FlowMap) -> Drawing:
    cards = {node.id: node for node in flow.nodes}
    takers: dict[str, list[str]] = {}
    for node in flow.nodes:
        # Taps and relays may take everything, and their lines would hide the flow.
        if not node.is_tap and node.status.pattern != "relay":
            for channel in node.takes:
                takers.setdefault(channel, []).append(node.id)
    sent = {channel for node in flow.nodes for channel in node.sends}
    pills = {
        channel.name: channel
        for channel in flow.channels
        if channel.name not in takers and (channel.name in sent or channel.without_handler)
    }
    lines: dict[Edge, list[str]] = {}
    for node in flow.nodes:
        for name in node.sends:
            for taker in takers.get(name, [name]):
                if taker != node.id:
                    lines.setdefault((node.id, taker), []).append(name)
    heights = dict.fromkeys(cards, _CARD) | dict.fromkeys(pills, _PILL)
    return Drawing(lay_out(heights, list(lines)), cards, pills, lines)
