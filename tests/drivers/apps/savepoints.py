"""Handlers that send through `db` inside savepoints."""

from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncSession

from postroad import Bus, Context, command, event
from tests.support.database import connection_type

Db = connection_type()


@command("go", key="n")
@dataclass
class Go:
    n: int


@event("said")
@dataclass
class Said:
    word: str


bus = Bus("shop")


@bus.handler
def plain(go: Go, db: Db, ctx: Context) -> Said:
    ctx.send(Said("first"))
    for word, end in [("undone", "rollback to part"), ("kept", "release part")]:
        db.execute("savepoint part")
        bus.send(Said(word), tx=db)
        db.execute(end)
    return Said("last")


@bus.handler(on="go.orm")
async def orm(go: Go, db: AsyncSession) -> None:
    part = await db.begin_nested()
    await bus.asend(Said("undone"), tx=db, to="said.orm")
    await part.rollback()
    await bus.asend(Said("kept"), tx=db, to="said.orm")
