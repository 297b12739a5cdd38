"""A layered (Sugiyama) graph layout: boxes stand in columns, and edges run rightwards between them.

The pure-Python library, grandalf, is under the GPL or EPL, and is several times slower for about as many
crossings. graphlay has fewer crossings, but a compiled library before 1.0 is too much for one drawing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

Edge = tuple[str, str]

BOX_WIDTH, _COLUMN_GAP, _ROW_GAP, _COMPONENT_GAP = 148, 30, 10, 16
_PITCH = BOX_WIDTH + _COLUMN_GAP
_MIN_COLUMNS, _WIDE_COMPONENT = 7, 3


@dataclass(eq=False)
class Slot:
    """The position of a box, or of a dummy node where a long edge passes through a column."""

    column: int
    height: float
    y: float = 0.0  # of its centre
    before: list["Slot"] = field(default_factory=list)
    after: list["Slot"] = field(default_factory=list)

    @property
    def x(self) -> float:
        return self.column * _PITCH


@dataclass
class Layout:
    boxes: dict[str, Slot] = field(default_factory=dict)
    paths: dict[Edge, str] = field(default_factory=dict)
    backwards: set[Edge] = field(default_factory=set)  # Back edges of cycles. Their paths end at the sender.
    width: float = 0.0
    height: float = 0.0


def lay_out(heights: Mapping[str, float], edges: list[Edge]) -> Layout:
    order = _topological_order(heights, edges)
    rank = {name: number for number, name in enumerate(order)}
    forward = {edge: edge if rank[edge[0]] < rank[edge[1]] else (edge[1], edge[0]) for edge in edges}
    boxes = {name: Slot(column, heights[name]) for name, column in _assign_columns(order, forward).items()}
    layout = Layout(boxes, backwards={edge for edge, way in forward.items() if edge != way})
    chains = {edge: _link(boxes[start], boxes[end]) for edge, (start, end) in forward.items()}
    columns = max([_MIN_COLUMNS, *(box.column + 1 for box in boxes.values())])
    floors = [0.0] * columns
    for component in sorted(_connected_components([boxes[name] for name in heights]), key=len, reverse=True):
        _reduce_crossings(component)
        _pack(component, floors)
        if max(slot.column for slot in component) - min(slot.column for slot in component) >= _WIDE_COMPONENT:
            floors = [max(floors)] * columns  # A box packed into a gap would look like a member.
    layout.paths = {edge: _svg_path(chain) for edge, chain in chains.items()}
    layout.width, layout.height = columns * _PITCH - _COLUMN_GAP, max(0.0, max(floors) - _COMPONENT_GAP)
    return layout


def _topological_order(names: Mapping[str, float], edges: list[Edge]) -> list[str]:
    """Order senders before their consumers, ignoring the back edges of cycles."""
    after: dict[str, list[str]] = {name: [] for name in names}
    for start, end in edges:
        after[start].append(end)
    targets, seen, finished = {end for _, end in edges}, set(), []
    for root in sorted(names, key=lambda name: name in targets):
        pending = [(root, False)]
        while pending:
            name, is_done = pending.pop()
            if is_done:
                finished.append(name)
            elif name not in seen:
                seen.add(name)
                pending += [(name, True), *((each, False) for each in after[name])]
    return finished[::-1]


def _assign_columns(order: list[str], forward: Mapping[Edge, Edge]) -> dict[str, int]:
    after: dict[str, list[str]] = {name: [] for name in order}
    for start, end in forward.values():
        after[start].append(end)
    column = dict.fromkeys(order, 0)
    for name in order:
        for end in after[name]:
            column[end] = max(column[end], column[name] + 1)
    for name in reversed(order):  # Move each sender next to its nearest consumer.
        column[name] = min((column[end] - 1 for end in after[name]), default=column[name])
    return column


def _link(start: Slot, end: Slot) -> list[Slot]:
    """Connect two boxes, with a dummy node in each column between them."""
    chain = [start, *(Slot(column, 0) for column in range(start.column + 1, end.column)), end]
    for left, right in pairwise(chain):
        left.after.append(right)
        right.before.append(left)
    return chain


def _connected_components(boxes: list[Slot]) -> Iterator[list[Slot]]:
    seen: set[Slot] = set()
    for box in boxes:
        component, pending = [], [box]
        while pending:
            if (slot := pending.pop()) not in seen:
                seen.add(slot)
                component.append(slot)
                pending += slot.before + slot.after
        if component:
            yield component


def _reduce_crossings(component: list[Slot]) -> None:
    """Move each slot towards the mean position (barycentre) of its neighbours, sweeping back and forth."""
    columns = [
        [slot for slot in component if slot.column == at]
        for at in sorted({slot.column for slot in component})
    ]
    for sweep in range(5):
        for column in columns[:: -1 if sweep % 2 else 1]:
            barycentre = {
                slot: fmean(each.y for each in (slot.after if sweep % 2 else slot.before) or [slot])
                for slot in column
            }
            column.sort(key=barycentre.__getitem__)
            floor = -1e9
            for slot in column:
                slot.y = max(barycentre[slot], floor + slot.height / 2)
                floor = slot.y + slot.height / 2 + _ROW_GAP
            drift = fmean(slot.y - barycentre[slot] for slot in column)
            for slot in column:
                slot.y -= drift


def _pack(component: list[Slot], floors: list[float]) -> None:
    """Place a component as high as it fits. `floors` holds the first free y of each column."""
    first, last = min(slot.column for slot in component), max(slot.column for slot in component)

    def drop(shift: int) -> float:
        return max(floors[slot.column + shift] - slot.y + slot.height / 2 for slot in component)

    shift = min(range(-first, len(floors) - last), key=drop)
    down = drop(shift)
    for slot in component:
        slot.column, slot.y = slot.column + shift, round(slot.y + down)
        floors[slot.column] = max(floors[slot.column], slot.y + slot.height / 2 + _COMPONENT_GAP)


def _svg_path(chain: list[Slot]) -> str:
    path = f"M{chain[0].x + BOX_WIDTH} {chain[0].y}"
    for left, right in pairwise(chain):
        bend = right.x - _COLUMN_GAP / 2
        curve = f"C{bend} {left.y} {bend - 4} {right.y} {right.x - 6} {right.y}"
        path += f"H{left.x + BOX_WIDTH}{curve}H{right.x}"
    return path
