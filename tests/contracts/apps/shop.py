"""An application with several patterns and kinds of schema."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec
import pydantic

from postroad import Answers, Bus, Envelope, Group, command, document, event


class Card(msgspec.Struct, tag=True):
    discriminator: str


class Cash(msgspec.Struct, tag=True): ...


@command("orders.place", key="order_id")
class Place(msgspec.Struct):
    order_id: str
    lines: list[tuple[str, int]]
    paid_by: Card | Cash | None = None


@document("lines.check", key="order_id")
class Line(pydantic.BaseModel):
    order_id: str
    parts: "list[Line]" = []


@event("orders.confirmed")
@dataclass
class Confirmed:
    at: datetime


@event("orders.viewed")
@dataclass
class Viewed: ...


@document("quotes.given")
@dataclass
class Quote: ...


bus = Bus("shop")


@bus.splitter
def split(order: Place) -> list[Line]: ...


@bus.router(default="lines.other")
def route(line: Line) -> Literal["lines.food"] | None: ...


@bus.aggregator(on="lines.food", by="order_id", size=2, timeout=60)
def confirm(group: Group[Line]) -> Confirmed: ...


@bus.scatter_gather(recipients=["carriers.ask"], timeout=60)
def choose(order: Confirmed, answers: Answers[Quote]) -> None: ...


@bus.wire_tap(on="orders.#")
def audit(anything: Envelope) -> None: ...
