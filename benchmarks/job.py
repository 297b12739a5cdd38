"""A job is a few measurements that run in rotation, and targets for the ratios of their medians."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.lab import Lab


class Result(NamedTuple):
    value: float
    commits: float | None = None  # for each 1,000 messages


class Target(NamedTuple):
    """`first / second`, or `first` alone, must be at least or at most a figure, or is only reported."""

    first: str
    second: str | None
    at_least: float | None = None
    at_most: float | None = None


@dataclass
class Job:
    name: str
    title: str
    unit: str
    # A measurement may return several results, keyed by a suffix for its label.
    measurements: dict[str, Callable[[Lab], Result | dict[str, Result]]]
    targets: list[Target] = field(default_factory=list)
    runs: int | None = None  # instead of the usual number, for a job that is long or steady
    on_request: bool = False  # too long for a run of everything


def expect(found: object, expected: object, what: str) -> None:
    """A rate counts only if the work was done."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected}, found {found}")
