"""Async handlers that contend for one row through a blocking driver."""

import asyncio
from dataclasses import dataclass

from postroad import Bus, command
from tests.support.database import connection_type

Db = connection_type()


@command("go", key="n")
@dataclass
class Go:
    n: int


bus = Bus("shop")


async def count(go: Go, db: Db) -> None:
    db.execute("update counter set n = n + 1")
    await asyncio.sleep(0.05)  # Holding the lock across an await is the case under test.


for name in "ab":
    bus.handler(count, name=name, on=f"go.{name}")
