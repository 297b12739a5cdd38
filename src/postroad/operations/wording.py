"""Formats counts, durations and lists in the same way for the command line and the console."""

from typing import Any

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def counted(count: int, noun: str, at_least: bool = False) -> str:
    return f"{count:,}{'+' if at_least else ''} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    if 0 < seconds < 1:
        return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
    return f"{seconds:.0f} s"


def listed(items: list[Any]) -> str:
    return ", ".join(map(str, items[:5])) + (" and more" if len(items) > 5 else "")
