"""The first step of the layout: which boxes belong together, and in which row each stands."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

Link = tuple[str, str]

_MIN_ROW_LIMIT = 5  # boxes, which leaves room for lines to pass them on a laptop's screen


def connected_components(names: Iterable[str], links: Iterable[Link]) -> Iterator[list[str]]:
    neighbours: dict[str, list[str]] = {name: [] for name in names}
    for start, end in links:
        neighbours[start].append(end)
        neighbours[end].append(start)
    seen = set()
    for first in neighbours:
        component, pending = [], [first]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                component.append(name)
                pending += neighbours[name]
        if component:
            yield sorted(component)


def assign_rows(names: list[str], links: list[Link]) -> dict[str, int]:
    """Put each link's end below its start, unless the link closes a cycle. Linked boxes never share a row."""
    order = _topological_order(names, links)
    rank = {name: number for number, name in enumerate(order)}
    below: dict[str, list[str]] = {name: [] for name in order}
    for link in links:
        upper, lower = sorted(link, key=rank.__getitem__)
        below[upper].append(lower)
    depth: dict[str, int] = {}
    for name in reversed(order):
        depth[name] = max((depth[lower] + 1 for lower in below[name]), default=0)

    # The longest chains choose first, so that what a full row pushes down is a dead end.
    order.sort(key=lambda name: (-depth[name], name))
    limit = max(_MIN_ROW_LIMIT, math.isqrt(len(names)))
    rows = dict.fromkeys(order, 0)
    filled: Counter[int] = Counter()
    for name in order:
        while filled[rows[name]] == limit:
            rows[name] += 1
        filled[rows[name]] += 1
        for lower in below[name]:
            rows[lower] = max(rows[lower], rows[name] + 1)
    for name in reversed(order):  # Move each sender down to its nearest consumer.
        filled[rows[name]] -= 1
        nearest = min((rows[lower] for lower in below[name]), default=rows[name] + 1)
        rows[name] = next(row for row in reversed(range(nearest)) if filled[row] < limit)
        filled[rows[name]] += 1
    used = sorted(set(rows.values()))
    return {name: used.index(row) for name, row in rows.items()}


def _topological_order(names: list[str], links: list[Link]) -> list[str]:
    """Order senders before their consumers, ignoring the back edges of cycles."""
    after: dict[str, list[str]] = {name: [] for name in names}
    for start, end in links:
        after[start].append(end)
    targets, seen, finished = {end for _, end in links}, set(), []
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
