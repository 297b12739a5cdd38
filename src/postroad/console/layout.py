"""Lays a directed graph out in columns, so that edges run to the right and pass between the boxes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

Edge = tuple[str, str]

BOX_WIDTH, _COLUMN_GAP, _ROW_GAP, _PART_GAP = 148, 30, 10, 16
_PITCH = BOX_WIDTH + _COLUMN_GAP
_LEAST_COLUMNS, _WIDE_PART = 7, 3


@dataclass(eq=False)
class Slot:
    """A box's place, or that of an edge which passes through a column."""

    column: int
    height: float
    y: float = 0.0  # of its middle
    before: list["Slot"] = field(default_factory=list)
    after: list["Slot"] = field(default_factory=list)

    @property
    def x(self) -> float:
        return self.column * _PITCH


@dataclass
class Layout:
    boxes: dict[str, Slot] = field(default_factory=dict)
    paths: dict[Edge, str] = field(default_factory=dict)
    backwards: set[Edge] = field(default_factory=set)  # these close a loop, so their paths end at the sender
    width: float = 0.0
    height: float = 0.0


def lay_out(heights: Mapping[str, float], edges: list[Edge]) -> Layout:
    order = _ordered(heights, edges)
    rank = {name: number for number, name in enumerate(order)}
    forward = {edge: edge if rank[edge[0]] < rank[edge[1]] else (edge[1], edge[0]) for edge in edges}
    boxes = {name: Slot(column, heights[name]) for name, column in _columns(order, forward).items()}
    layout = Layout(boxes, backwards={edge for edge, way in forward.items() if edge != way})
    chains = {edge: _chain(boxes[start], boxes[end]) for edge, (start, end) in forward.items()}
    columns = max([_LEAST_COLUMNS, *(box.column + 1 for box in boxes.values())])
    floors = [0.0] * columns
    for part in sorted(_parts([boxes[name] for name in heights]), key=len, reverse=True):
        _arrange(part)
        _settle(part, floors)
        if max(slot.column for slot in part) - min(slot.column for slot in part) >= _WIDE_PART:
            floors = [max(floors)] * columns  # a box in one of its gaps would seem to belong to it
    layout.paths = {edge: _path(chain) for edge, chain in chains.items()}
    layout.width, layout.height = columns * _PITCH - _COLUMN_GAP, max(0.0, max(floors) - _PART_GAP)
    return layout


def _ordered(names: Mapping[str, float], edges: list[Edge]) -> list[str]:
    """Senders before takers, but for the edges that close a loop."""
    after: dict[str, list[str]] = {name: [] for name in names}
    for start, end in edges:
        after[start].append(end)
    fed, seen, finished = {end for _, end in edges}, set(), []
    for root in sorted(names, key=lambda name: name in fed):
        pending = [(root, False)]
        while pending:
            name, is_done = pending.pop()
            if is_done:
                finished.append(name)
            elif name not in seen:
                seen.add(name)
                pending += [(name, True), *((each, False) for each in after[name])]
    return finished[::-1]


def _columns(order: list[str], forward: Mapping[Edge, Edge]) -> dict[str, int]:
    after: dict[str, list[str]] = {name: [] for name in order}
    for start, end in forward.values():
        after[start].append(end)
    column = dict.fromkeys(order, 0)
    for name in order:
        for end in after[name]:
            column[end] = max(column[end], column[name] + 1)
    for name in reversed(order):  # a sender stands next to its first taker
        column[name] = min((column[end] - 1 for end in after[name]), default=column[name])
    return column


def _chain(start: Slot, end: Slot) -> list[Slot]:
    chain = [start, *(Slot(column, 0) for column in range(start.column + 1, end.column)), end]
    for left, right in pairwise(chain):
        left.after.append(right)
        right.before.append(left)
    return chain


def _parts(boxes: list[Slot]) -> Iterator[list[Slot]]:
    seen: set[Slot] = set()
    for box in boxes:
        part, pending = [], [box]
        while pending:
            if (slot := pending.pop()) not in seen:
                seen.add(slot)
                part.append(slot)
                pending += slot.before + slot.after
        if part:
            yield part


def _arrange(part: list[Slot]) -> None:
    """Draw each slot towards its neighbours, sweeping back and forth."""
    columns = [[slot for slot in part if slot.column == at] for at in sorted({slot.column for slot in part})]
    for sweep in range(5):
        for column in columns[:: -1 if sweep % 2 else 1]:
            wish = {
                slot: fmean(each.y for each in (slot.after if sweep % 2 else slot.before) or [slot])
                for slot in column
            }
            column.sort(key=wish.__getitem__)
            floor = -1e9
            for slot in column:
                slot.y = max(wish[slot], floor + slot.height / 2)
                floor = slot.y + slot.height / 2 + _ROW_GAP
            drift = fmean(slot.y - wish[slot] for slot in column)
            for slot in column:
                slot.y -= drift


def _settle(part: list[Slot], floors: list[float]) -> None:
    """Put a part as high as it fits, below those that are placed."""
    first, last = min(slot.column for slot in part), max(slot.column for slot in part)

    def drop(shift: int) -> float:
        return max(floors[slot.column + shift] - slot.y + slot.height / 2 for slot in part)

    shift = min(range(-first, len(floors) - last), key=drop)
    down = drop(shift)
    for slot in part:
        slot.column, slot.y = slot.column + shift, round(slot.y + down)
        floors[slot.column] = max(floors[slot.column], slot.y + slot.height / 2 + _PART_GAP)


def _path(chain: list[Slot]) -> str:
    path = f"M{chain[0].x + BOX_WIDTH} {chain[0].y}"
    for left, right in pairwise(chain):
        bend = right.x - _COLUMN_GAP / 2
        curve = f"C{bend} {left.y} {bend - 4} {right.y} {right.x - 6} {right.y}"
        path += f"H{left.x + BOX_WIDTH}{curve}H{right.x}"
    return path
