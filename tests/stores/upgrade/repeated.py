"""Sends the same messages every time, in each way that gives them an identity. Both releases can run it."""

import asyncio
import enum
import uuid
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx
import msgspec
import pydantic

from postroad import Bus, Envelope, command
from postroad.endpoints import FolderSource, HttpSource

TOKEN = "a-token-for-the-tests"
NOON = datetime(2030, 1, 31, 12, 0, 0, 500, timezone(timedelta(hours=2)))
ROWS = "order,item,price\nA1,007,1.50\nA1,007,1.50\n"

bus = Bus("repeats")


class Colour(enum.Enum):
    RED = "red"


@command("values", key=("at", "colour"), id=("number", "amount", "day", "is_paid"))
@dataclass
class Values:
    number: uuid.UUID = field(default_factory=lambda: uuid.UUID(int=7))
    amount: Decimal = Decimal("1.50")
    day: date = date(2030, 1, 31)
    is_paid: bool = True
    at: datetime = NOON
    colour: Colour = Colour.RED
    others: tuple[time, timedelta, bytes, float] = (time(9), timedelta(days=1), b"\xff", 1)
    tags: frozenset[str] = frozenset("postroad")
    anything: Any = field(default_factory=lambda: {"b": [1.0, None], "a": "ü"})


@command("struct", key="order_id")
class Struct(msgspec.Struct, rename="camel", omit_defaults=True):
    order_id: int
    note: str = ""


@command("model", key="order_id")
class Model(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")
    at: datetime = NOON.astimezone(UTC)
    amount: Decimal = Decimal("1.50")
    tags: set[int] = {3, 1, 2}
    note: str | None = None


@command("lines", key="order")
@dataclass
class Line:
    order: str
    item: str
    price: Decimal


@bus.handler
def take(message: Values | Struct | Model | Line) -> None:
    pass


bus.add_source(FolderSource("inbox", Line, quiet=0))


async def post():
    line = {"order": "A2", "item": "007", "price": "1.50"}
    event = {"specversion": "1.0", "type": "lines", "source": "/till"}
    binary = {f"ce-{name}": value for name, value in event.items()}
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(HttpSource(bus, Line, token={"acme": TOKEN})),
        base_url="http://127.0.0.1",
        headers={"Authorization": f"Bearer {TOKEN}"},
    ) as partner:
        for headers, body in [
            ({"Idempotency-Key": "plain"}, line),
            ({"Idempotency-Key": '"quoted"'}, line),
            (binary | {"ce-id": "binary"}, line),
            (binary | {"ce-id": "a%20b"}, line),
            ({"Content-Type": "application/cloudevents+json"}, event | {"id": "structured", "data": line}),
        ]:
            (await partner.post("/lines", json=body, headers=headers)).raise_for_status()


if __name__ == "__main__":
    bus.send(Values())
    bus.send(Struct(1), id="1")
    bus.send(Model(orderId=1), id="1")
    bus.send(Envelope(id="1", channel="struct", type="struct", source="erp", body=b'{"orderId": 2}'))
    asyncio.run(post())
    Path("inbox").mkdir(exist_ok=True)
    Path("inbox/monday.csv").write_text(ROWS)
    Path("tuesday.csv").write_text(ROWS.replace("A1", "A3"))
