"""The third step of the layout: lines at right angles, each on a track of its own between two rows."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import permutations
from statistics import median

from postroad.console.drawing.ordering import Hop, Slot
from postroad.console.drawing.spacing import spread

Point = tuple[float, float]

_MARGIN, _TRACK_GAP, _PORT_GAP, _CORNER, _RADIUS = 16, 9, 16, 16, 7
_TOO_CLOSE, _SNAP = 6, 3
_OVERLAP_COST = 100  # crossings, since two lines that run together cannot be told apart
_MAX_SORTED_TRUNKS = 60  # Sorting takes quadratic time, and gains little among so many lines.


@dataclass(eq=False)
class _Trunk:
    """A horizontal line between two rows, and where lines join it from above and below."""

    tops: list[float] = field(default_factory=list)
    bottoms: list[float] = field(default_factory=list)
    left: float = 0.0
    right: float = 0.0
    track: int = 0


def route(hops: list[Hop], top: float) -> tuple[dict[Hop, list[Point]], float]:
    """Lead the hops down from the row that ends at `top`. Return their corners, and the next row's top."""
    starts = _ports([(trunk, upper, _facing(upper, lower)) for trunk, upper, lower in hops])
    ends = _ports([(trunk, lower, starts[trunk, upper]) for trunk, upper, lower in hops])
    for key, upper, lower in hops:
        if abs(ends[key, lower] - starts[key, upper]) <= _SNAP:  # So small a bend would look like a flaw.
            ends[key, lower] = starts[key, upper]
    for (_, lower), x in ends.items():
        if not lower.width:
            lower.x = x
    trunks: dict[Hashable, _Trunk] = defaultdict(_Trunk)
    for key, upper, lower in hops:
        trunks[key].tops.append(starts[key, upper])
        trunks[key].bottoms.append(ends[key, lower])
    for trunk in trunks.values():
        trunk.left, trunk.right = min(trunk.tops + trunk.bottoms), max(trunk.tops + trunk.bottoms)
    bent = [trunk for trunk in trunks.values() if trunk.left < trunk.right]
    overlapping = _assign_tracks(bent)
    bottom = top + 2 * _MARGIN + _TRACK_GAP * max((trunk.track for trunk in bent), default=0)
    corners = {}
    for hop in hops:
        key, upper, lower = hop
        start, end, y = starts[key, upper], ends[key, lower], top + _MARGIN + _TRACK_GAP * trunks[key].track
        if trunks[key] in overlapping:  # Two lines that swap places can only cross at a slant.
            corners[hop] = [(start, top + _MARGIN / 2), (end, bottom - _MARGIN / 2)]
        else:
            corners[hop] = [(start, y), (end, y)]
    return corners, bottom


def svg_path(points: list[Point]) -> str:
    """Join the points, with rounded corners."""
    path = "M{:g} {:g}".format(*points[0])
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        if not before[0] == corner[0] == after[0]:
            path += "L{:g} {:g}Q{:g} {:g} {:g} {:g}".format(
                *_towards(corner, before), *corner, *_towards(corner, after)
            )
    return path + "L{:g} {:g}".format(*points[-1])


def _towards(corner: Point, other: Point) -> Point:
    across, down = other[0] - corner[0], other[1] - corner[1]
    part = _RADIUS / max(abs(across), abs(down), 2 * _RADIUS)
    return round(corner[0] + across * part, 1), round(corner[1] + down * part, 1)


def _facing(upper: Slot, lower: Slot) -> float:
    """Where a line should leave `upper`, so that it runs straight down if it can."""
    return (upper.x + lower.x) / 2 if lower.width else lower.x


def _ports(wishes: list[tuple[Hashable, Slot, float]]) -> dict[tuple[Hashable, Slot], float]:
    """Give each trunk its own place on the side of a box, near to where its other ends are."""
    wanted: dict[Slot, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trunk, slot, x in wishes:
        wanted[slot][trunk].append(x)
    ports: dict[tuple[Hashable, Slot], float] = {}
    for slot, by_trunk in wanted.items():
        middles = {trunk: median(places) for trunk, places in by_trunk.items()}
        order = sorted(middles, key=middles.__getitem__)
        reach = max(slot.width / 2 - _CORNER, 0)
        low, high = slot.x - reach, slot.x + reach
        gaps = [min(_PORT_GAP, 2 * reach / len(order))] * (len(order) - 1)
        places = spread([max(low, min(middles[trunk], high)) for trunk in order], gaps, low, high)
        ports |= {(trunk, slot): float(round(x)) for trunk, x in zip(order, places, strict=True)}
    return ports


def _assign_tracks(trunks: list[_Trunk]) -> set[_Trunk]:
    """Stack the trunks so that few lines cross. Return those that would still run along another."""
    placed: list[_Trunk] = []
    overlapping: set[_Trunk] = set()
    for trunk in _stacking_order(trunks) if len(trunks) <= _MAX_SORTED_TRUNKS else trunks:
        above = [each for each in placed if _is_beside(each, trunk)]
        trunk.track = max((each.track + 1 for each in above), default=0)
        overlapping.update(each for each in above if _overlaps(each, trunk))
        placed.append(trunk)
    return overlapping


def _stacking_order(trunks: list[_Trunk]) -> list[_Trunk]:
    costs = {(one, other): _cost(one, other) for one, other in permutations(trunks, 2)}
    remaining, order = list(trunks), []
    while remaining:
        first = min(
            remaining,
            key=lambda one: sum(
                max(costs[one, other] - costs[other, one], 0) for other in remaining if other is not one
            ),
        )
        remaining.remove(first)
        order.append(first)
    return order


def _is_beside(one: _Trunk, other: _Trunk) -> bool:
    return one.left - _PORT_GAP < other.right and other.left - _PORT_GAP < one.right


def _overlaps(upper: _Trunk, lower: _Trunk) -> bool:
    return any(abs(bottom - top) < _TOO_CLOSE for bottom in upper.bottoms for top in lower.tops)


def _cost(upper: _Trunk, lower: _Trunk) -> int:
    crossings = sum(lower.left < x < lower.right for x in set(upper.bottoms))
    crossings += sum(upper.left < x < upper.right for x in set(lower.tops))
    return crossings + _OVERLAP_COST * _overlaps(upper, lower)
