"""A layered (Sugiyama) graph layout: boxes stand in rows, and edges run down between them.

The flow runs down because a page scrolls that way, so a long chain needs no smaller text.

The pure-Python library, grandalf, is under the GPL or EPL, and is several times slower for about as many
crossings. graphlay has fewer crossings, but a compiled library before 1.0 is too much for one drawing.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from postroad.console.drawing.ordering import BOX_GAP, BOX_WIDTH, PAGE_WIDTH, Hop, Slot, arrange
from postroad.console.drawing.ranking import assign_rows, connected_components
from postroad.console.drawing.routing import Point, route, svg_path

_COMPONENT_GAP = 32
_FEW_BOXES = 4  # The parts of so small a map are stacked, so that a phone shows them all.
_MAX_PORTS = 12  # A box with more lines on one side gathers them into one trunk.


class Edge(NamedTuple):
    start: str
    end: str
    channels: tuple[str, ...] = ()
    is_reply: bool = False


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass
class Layout:
    boxes: dict[str, Box]
    lines: dict[Edge, list[Point]]  # from the sender to the consumer
    width: float
    height: float

    @cached_property
    def paths(self) -> dict[Edge, str]:
        return {edge: svg_path(points) for edge, points in self.lines.items()}

    @cached_property
    def order(self) -> dict[str, int]:
        """Each box's place in reading order."""
        names = sorted(self.boxes, key=lambda name: (self.boxes[name].y, self.boxes[name].x))
        return {name: number for number, name in enumerate(names)}

    @cached_property
    def owners(self) -> dict[Edge, str]:
        """The box whose colour each line takes, so that a shared trunk has only one."""
        crowded = _crowded(self.lines)
        return {edge: edge.end if edge.end in crowded else edge.start for edge in self.lines}


def lay_out(heights: Mapping[str, float], edges: list[Edge]) -> Layout:
    """The result depends on the graph alone, so a refresh moves nothing and can reuse it."""
    return _lay_out(tuple(sorted(heights.items())), tuple(sorted(edges)))


@lru_cache(maxsize=8)
def _lay_out(sizes: tuple[tuple[str, float], ...], edges: tuple[Edge, ...]) -> Layout:
    heights, parts = dict(sizes), []
    for names in connected_components(heights, [(edge.start, edge.end) for edge in edges]):
        own = {name: heights[name] for name in names}
        parts.append(_lay_out_component(own, [edge for edge in edges if edge.start in own]))
    return _pack(sorted(parts, key=lambda part: -len(part.boxes)))


def _lay_out_component(heights: dict[str, float], edges: list[Edge]) -> Layout:
    # A reply must not lift the replier above whoever asked it.
    requests = {(edge.start, edge.end) for edge in edges if not edge.is_reply}
    links = [(each.start, each.end) for each in edges if not (each.is_reply and each[1::-1] in requests)]
    row_of = assign_rows(list(heights), links)
    boxes = {name: Slot(row, BOX_WIDTH, heights[name]) for name, row in row_of.items()}
    chains = _chains(edges, boxes)
    rows: list[list[Slot]] = [[] for _ in set(row_of.values())]
    hops: list[list[Hop]] = [[] for _ in rows]
    for slot in boxes.values():
        rows[slot.row].append(slot)
    for hop in dict.fromkeys(hop for chain in chains.values() for hop in chain):
        _, upper, lower = hop
        if not lower.width and not lower.above:
            rows[lower.row].append(lower)
        upper.below.append(lower)
        lower.above.append(upper)
        hops[upper.row].append(hop)
    width = arrange(rows)

    corners: dict[Hop, list[Point]] = {}
    top = 0.0
    for row, leaving in zip(rows, hops, strict=True):
        for slot in row:
            slot.y = top
        found, top = route(leaving, top + max(slot.height for slot in row))
        corners |= found
    lines = {}
    for edge, chain in chains.items():
        upper, lower, middle = chain[0][1], chain[-1][2], [point for hop in chain for point in corners[hop]]
        points = [(middle[0][0], upper.y + upper.height), *middle, (middle[-1][0], lower.y)]
        lines[edge] = points if upper is boxes[edge.start] else points[::-1]
    placed = {name: Box(box.x - box.width / 2, box.y, box.width, box.height) for name, box in boxes.items()}
    return Layout(placed, lines, width, max(box.y + box.height for box in placed.values()))


def _chains(edges: list[Edge], boxes: dict[str, Slot]) -> dict[Edge, list[Hop]]:
    """Lead each edge from its upper box to its lower one, through a lane in every row between them."""
    lanes: dict[tuple[Hashable, int], Slot] = {}
    chains = {}
    for edge, trunk in _trunks(edges, boxes).items():
        upper, lower = sorted((boxes[edge.start], boxes[edge.end]), key=lambda box: box.row)
        between = [lanes.setdefault((trunk, row), Slot(row)) for row in range(upper.row + 1, lower.row)]
        chains[edge] = [(trunk, *pair) for pair in pairwise([upper, *between, lower])]
    return chains


def _trunks(edges: list[Edge], boxes: dict[str, Slot]) -> dict[Edge, Hashable]:
    """Say which edges share a line. Those that carry the same messages do, and it branches."""
    crowded = _crowded(edges)
    channels: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for edge in edges:
        channels[edge.start].add(edge.channels)

    def trunk(edge: Edge) -> Hashable:
        style = edge.is_reply, boxes[edge.start].row < boxes[edge.end].row
        if edge.end in crowded:
            return "to", edge.end, style
        return "from", edge.start, style, edge.channels if len(channels[edge.start]) <= _MAX_PORTS else ()

    return {edge: trunk(edge) for edge in edges}


def _crowded(edges: Iterable[Edge]) -> set[str]:
    return {name for name, count in Counter(edge.end for edge in edges).items() if count > _MAX_PORTS}


def _pack(parts: list[Layout]) -> Layout:
    """Set the parts on shelves, like words on lines. The boxes without edges follow as a grid."""
    boxes: dict[str, Box] = {}
    lines: dict[Edge, list[Point]] = {}
    left = top = width = height = 0.0
    limit = PAGE_WIDTH if sum(len(part.boxes) for part in parts) > _FEW_BOXES else 0
    for before, part in zip([None, *parts], parts, strict=False):
        gap = _COMPONENT_GAP if before and before.lines else BOX_GAP
        starts_grid = before and before.lines and not part.lines
        if before and (starts_grid or left + gap + part.width > max(limit, width)):
            left, top = 0.0, height + gap
        elif before:
            left += gap
        boxes |= {name: box._replace(x=box.x + left, y=box.y + top) for name, box in part.boxes.items()}
        lines |= {edge: [(x + left, y + top) for x, y in points] for edge, points in part.lines.items()}
        left += part.width
        width, height = max(width, left), max(height, top + part.height)
    return Layout(boxes, lines, width, height)
