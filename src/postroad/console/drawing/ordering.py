"""The second step of the layout: the order of each row, and how far across each box stands."""

from bisect import bisect, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median

from postroad.console.drawing.spacing import spread

BOX_WIDTH, BOX_GAP, _LANE_GAP = 184, 16, 14
PAGE_WIDTH = 1184  # what a window of 1280 px shows
_SWEEPS = 8


@dataclass(eq=False)
class Slot:
    """The position of a box, or of a lane where a line passes through a row (a dummy node)."""

    row: int
    width: float = 0.0
    height: float = 0.0
    x: float = 0.0  # of its centre
    y: float = 0.0  # of its top
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


# A line's passage from one row to the next. Edges of the same trunk share it.
Hop = tuple[Hashable, Slot, Slot]


def arrange(rows: list[list[Slot]]) -> float:
    """Sort the rows and set each slot's `x`. Return the width of the whole."""
    _reduce_crossings(rows)
    width = max(PAGE_WIDTH, *(sum(_gaps(row)) + BOX_WIDTH for row in rows))
    for row in rows:
        _place(row, [width / 2] * len(row), width)
    for sweep in range(_SWEEPS + 1):
        for row in rows[:: -1 if sweep % 2 else 1]:
            _place(row, [median(each.x for each in _neighbours(slot, sweep)) for slot in row], width)
    left = min(row[0].x - row[0].width / 2 for row in rows)
    for row in rows:
        for slot in row:
            slot.x = round(slot.x - left)
    return max(row[-1].x + row[-1].width / 2 for row in rows)


def _neighbours(slot: Slot, sweep: int) -> list[Slot]:
    """The slots in the row that a sweep comes from. Even sweeps go down, and odd ones up."""
    return (slot.below if sweep % 2 else slot.above) or [slot]


def _gaps(row: list[Slot]) -> list[float]:
    return [
        (left.width + right.width) / 2 + (BOX_GAP if left.width and right.width else _LANE_GAP)
        for left, right in pairwise(row)
    ]


def _place(row: list[Slot], wanted: list[float], width: float) -> None:
    positions = spread(wanted, _gaps(row), row[0].width / 2, width - row[-1].width / 2)
    for slot, x in zip(row, positions, strict=True):
        slot.x = x


def _reduce_crossings(rows: list[list[Slot]]) -> None:
    """Sort each row by the mean position (barycentre) of its neighbours, and keep the best sweep."""
    tried = []
    for sweep in range(_SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            row.sort(key=lambda slot: fmean(each.x for each in _neighbours(slot, sweep)))
            for number, slot in enumerate(row):
                slot.x = number - len(row) / 2
        for row in rows:
            _swap_neighbours(row)
        tried.append((sum(map(_crossings_below, rows)), sweep, [list(row) for row in rows]))
    rows[:] = min(tried)[2]


def _swap_neighbours(row: list[Slot]) -> None:
    for at in range(len(row) - 1):
        left, right = row[at : at + 2]
        sides = (left.above, right.above), (left.below, right.below)
        gain = sum((a.x > b.x) - (a.x < b.x) for lefts, rights in sides for a in lefts for b in rights)
        if gain > 0:
            row[at : at + 2] = right, left
            left.x, right.x = right.x, left.x


def _crossings_below(row: list[Slot]) -> int:
    ends: list[float] = []
    count = 0
    for slot in row:
        for x in sorted(each.x for each in slot.below):
            count += len(ends) - bisect(ends, x)
            insort(ends, x)
    return count
