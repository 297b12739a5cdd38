"""A key and an id whose values have several spellings in JSON."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from postroad import Bus, Reject, command


@command("book", key="at", id=("room", "at"))
@dataclass
class Book:
    room: UUID
    at: datetime


bus = Bus("b")


@bus.handler
def book(booking: Book) -> None:
    raise Reject("closed")
