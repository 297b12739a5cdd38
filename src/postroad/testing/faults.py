"""Decides which faults a chaos run injects, from its seed alone.

The `repr` of a kind, `Place` or `Fault` seeds each decision. Renaming one would change what every seed does.
"""

import random
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["delay", "crash before", "crash after", "repeat"]


class Place(NamedTuple):
    """Identifies a handler call across chaos runs. Message ids cannot, because they differ in each run."""

    subscription: str
    channel: str
    key: int  # Keys are numbered in order of first appearance.
    turn: int  # counts the calls for this subscription, channel and key


class Fault(NamedTuple):
    kind: Kind
    place: Place


class Faults:
    """The faults of one seed. `only` restricts them to a subset, in order to shrink a failure."""

    def __init__(self, seed: int, only: Collection[Fault] | None = None) -> None:
        self.seed = seed
        self.injected: list[Fault] = []
        self._only = only

    def _random(self, *about: object) -> random.Random:
        return random.Random(repr((self.seed, *about)))

    def should_inject(self, kind: Kind, place: Place) -> bool:
        # Each seed has its own fault rates, because some bugs need one fault and others need many. The rate
        # of delays is chosen for each subscription, so that a whole subscription can fall behind.
        if kind == "delay":
            chance = self._random(place.subscription).choice((0.0, 0.2, 0.5, 1.0))
        else:
            chance = self._random(kind).choice((0.0, 0.1, 0.3))
        fault = Fault(kind, place)
        if self._random(fault).random() >= chance or (self._only is not None and fault not in self._only):
            return False
        self.injected.append(fault)
        return True

    def delay(self, place: Place) -> int:
        """How many later handler calls may overtake this call."""
        if not self.should_inject("delay", place):
            return 0
        generator = self._random(place)
        return generator.randint(2, generator.choice((4, 20, 1000)))

    def list_size(self) -> int:
        return self._random("lists").choice((1, 3, 100)) if self.seed else 100
