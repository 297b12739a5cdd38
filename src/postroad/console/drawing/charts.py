"""The geometry of the charts, which have a column for each minute or group of minutes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from postroad.console.rendering import format_number
from postroad.operations.reports.overview import Point
from postroad.operations.wording import duration

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 552, 10, 112  # within a drawing of 560 by 134
_MAX_COLUMNS = 120


class Bar(NamedTuple):
    kind: str
    x: float
    y: float
    width: float
    height: float
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    levels: list[tuple[float, str]]
    times: list[tuple[float, str]]


def throughput(points: list[Point]) -> Chart:
    def segments(bucket: list[Point]) -> dict[str, float]:
        return {
            "handled": sum(point.handled + point.filtered for point in bucket) / len(bucket),
            "failed": sum(point.failed for point in bucket) / len(bucket),
        }

    return _chart(points, segments, format_number)


def lag(points: list[Point]) -> Chart:
    return _chart(points, lambda bucket: {"lag": max(point.lag_seconds for point in bucket)}, duration)


def _chart(
    points: list[Point], segments: Callable[[list[Point]], dict[str, float]], label: Callable[[float], str]
) -> Chart:
    size = math.ceil(len(points) / _MAX_COLUMNS)
    columns = [(points[at].at, segments(points[at : at + size])) for at in range(0, len(points), size)]
    top = _round_above(max(sum(values.values()) for _, values in columns))
    step, scale = (_RIGHT - _LEFT) / len(columns), (_BOTTOM - _TOP) / top
    bars = []
    for number, (at, values) in enumerate(columns):
        x, y = round(_LEFT + (number + 0.14) * step, 1), float(_BOTTOM)
        for kind, value in values.items():
            if value:
                y -= (height := max(value * scale, 1.5))
                title = f"{at:%H:%M} UTC: {label(value)} {kind}"
                bars.append(Bar(kind, x, round(y, 1), round(0.72 * step, 1), round(height, 1), title))
    every = math.ceil(len(columns) / 6)
    return Chart(
        bars,
        [(_BOTTOM - fraction * top * scale, label(fraction * top)) for fraction in (0, 0.5, 1)],
        [
            (round(_LEFT + (number + 0.5) * step, 1), f"{columns[number][0]:%H:%M}")
            for number in range(len(columns) - 1, -1, -every)
        ],
    )


def _round_above(value: float) -> float:
    """Round up to an axis maximum whose half is a round number too."""
    power = 10.0 ** math.floor(math.log10(max(value, 2)))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= max(value, 2))
