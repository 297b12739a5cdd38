"""Spreads things along a line, for both the boxes of a row and the ends of lines on a box."""

import math
from collections.abc import Sequence
from itertools import accumulate


def spread(
    wanted: Sequence[float], gaps: Sequence[float], low: float = -math.inf, high: float = math.inf
) -> list[float]:
    """Return the positions nearest to `wanted` that keep their order, their `gaps` and the bounds.

    With the gaps subtracted this is isotonic regression, solved by pooling adjacent violators.
    """
    offsets = [0.0, *accumulate(gaps)]
    pools: list[tuple[float, int]] = []
    for position, offset in zip(wanted, offsets, strict=True):
        total, count = position - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier_total, earlier_count = pools.pop()
            total, count = total + earlier_total, count + earlier_count
        pools.append((total, count))
    means = [max(low, min(total / count, high - offsets[-1])) for total, count in pools for _ in range(count)]
    return [mean + offset for mean, offset in zip(means, offsets, strict=True)]
