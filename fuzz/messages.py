"""The message types that the targets read into, with a field of each kind that is converted from text."""

from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID

from postroad import Bus, Envelope, event
from postroad.core.messages.outgoing import Outgoing


class Unit(Enum):
    PIECE = "pc"
    BOX = "box"


@dataclass
class Part:
    name: str
    value: Decimal | None = None


@event("fuzz.line", key="item", tenant="shop")
@dataclass
class Line:
    item: str
    shop: str | None = None
    count: int | None = None
    price: Decimal | None = None
    weight: float | None = None
    due: date | None = None
    sent: datetime | None = None
    opens: time | None = None
    lasts: timedelta | None = None
    urgent: bool = False
    unit: Unit | None = None
    size: Literal[1, 2] | None = None
    reference: UUID | None = None
    tags: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    extra: dict[str, Any] | None = None


LINE = Line(
    *("007", "Köln", 1200, Decimal("-12.50"), 0.25),
    *(date(2030, 1, 31), datetime(2030, 1, 31, 9, 30), time(9, 30), timedelta(hours=1)),
    *(True, Unit.BOX, 2, UUID(int=7), ["a", "b"], [Part("lid", Decimal(3))]),
)

bus = Bus("fuzz")


@bus.handler(on=["fuzz.line", "fuzz.raw"])
def take(message: Envelope) -> None:
    """It never runs. With a subscription, the store queues what the targets send."""


def check_storable(message: Outgoing) -> None:
    """The targets use SQLite, which takes a NUL character. PostgreSQL does not."""
    for name in message.__struct_fields__:
        if isinstance(value := getattr(message, name), str):
            assert b"\0" not in value.encode(), name
