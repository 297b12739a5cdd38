"""What `Bus.bind` declares: where some channels travel, and how another system's messages map to them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from postroad.brokers.protocol import Exchange, Place, Transport
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import union_members
from postroad.core.messages.raw import Raw
from postroad.core.messages.topics import check_topic, is_pattern
from postroad.core.messages.types import message_type, type_named

Broker: TypeAlias = str | Transport
Direction: TypeAlias = Literal["in", "out", "both"]
RawFunction: TypeAlias = Callable[[Raw], Any]


@dataclass(frozen=True)
class Binding:
    channels: tuple[str, ...]
    place: Place | None
    broker: Broker | None  # None stands for the bus's own broker.
    direction: Direction = "both"
    type: RawFunction | None = field(default=None, compare=False)
    key: RawFunction | None = field(default=None, compare=False)
    id: RawFunction | None = field(default=None, compare=False)
    unknown: Literal["dead", "skip"] = "dead"

    def __post_init__(self) -> None:
        functions = {
            name: each for name in ("type", "key", "id") if (each := getattr(self, name)) is not None
        }
        self._require(self.direction in get_args(Direction), 'direction= is "in", "out" or "both"')
        self._require(self.unknown in ("dead", "skip"), 'unknown= is "dead" or "skip"')
        self._require(
            self.place is None or (isinstance(self.place, Place) and not any(map(is_pattern, self.channels))),
            "bind one channel to a Queue, Exchange or Topic, or several types as `A | B`",
        )
        for name, function in functions.items():
            self._require(callable(function), f"{name}= takes a function of a postroad.Raw")
            self._require(self.place, f"{name}= is for another system's messages, so name their place")
            self._require(
                self.direction != "out", f'{name}= is for incoming messages, so leave out direction="out"'
            )
        self._require(
            len(self.channels) == 1 or self.type or self.direction == "out" or not self.is_one_stream,
            "its messages could be of any of these types, so give type= a function that tells which",
        )
        for channel in self.channels:
            declared = type_named(channel)
            self._require(not (declared and declared.is_local), "local=True keeps it off every broker")

    @property
    def is_one_stream(self) -> bool:
        """Whether the broker delivers all its channels alike. An exchange can route each by its own name."""
        return self.place is not None and not (
            isinstance(self.place, Exchange) and self.place.routing_key is None
        )

    def _require(self, condition: object, remedy: str) -> None:
        if not condition:
            where = f" to {self.place!r}" if self.place is not None else ""
            raise DeclarationError(f"cannot bind {' | '.join(map(repr, self.channels))}{where}: {remedy}")


def channels_of(given: Any) -> tuple[str, ...]:
    if isinstance(given, str):
        return (check_topic(given),)
    return tuple(message_type(each).name for each in union_members(given))
