"""What goes wrong in a chaos run. It follows from the seed alone."""

import random
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["delay", "crash before", "crash after", "repeat"]


class Place(NamedTuple):
    """Names a turn in a way that holds from run to run, as ids do not."""

    subscription: str
    channel: str
    key: int  # keys are numbered as they first appear
    turn: int


class Fault(NamedTuple):
    kind: Kind
    place: Place


class Faults:
    """With `only`, just those of the seed's faults happen."""

    def __init__(self, seed: int, only: Collection[Fault] | None = None) -> None:
        self.seed = seed
        self.happened: list[Fault] = []
        self._only = only

    def _dice(self, *about: object) -> random.Random:
        return random.Random(repr((self.seed, *about)))

    def strikes(self, kind: Kind, place: Place) -> bool:
        # Each run has its own weather, since some bugs need one fault and others a storm. A slow
        # subscription falls behind as a whole.
        if kind == "delay":
            chance = self._dice(place.subscription).choice((0.0, 0.2, 0.5, 1.0))
        else:
            chance = self._dice(kind).choice((0.0, 0.1, 0.3))
        fault = Fault(kind, place)
        if self._dice(fault).random() >= chance or (self._only is not None and fault not in self._only):
            return False
        self.happened.append(fault)
        return True

    def delay(self, place: Place) -> int:
        """How many later turns may overtake this one."""
        if not self.strikes("delay", place):
            return 0
        dice = self._dice(place)
        return dice.randint(2, dice.choice((4, 20, 1000)))

    def list_size(self) -> int:
        return self._dice("lists").choice((1, 3, 100)) if self.seed else 100
