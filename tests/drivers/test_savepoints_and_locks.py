from tests.support.records import bodies, unfinished

MESSAGES = """
@command("go", key="n")
@dataclass
class Go:
    n: int

@event("said")
@dataclass
class Said:
    word: str

bus = Bus("shop")
"""

UNDOING = """
from sqlalchemy.ext.asyncio import AsyncSession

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
"""

CONTENDING = """
import asyncio

async def count(go: Go, db: Db) -> None:
    db.execute("update counter set n = n + 1")
    await asyncio.sleep(0.05)

for name in "ab":
    bus.handler(count, name=name, on=f"go.{name}")
"""


def test_a_send_through_db_is_undone_with_its_savepoint(project):
    app = project.write(MESSAGES + UNDOING)
    for channel in ("go", "go.orm"):
        app.bus.send_many([app.Go(1), app.Go(1)], to=channel)

    project.run_until_idle()

    assert [each["word"] for each in bodies(project, "said")] == ["first", "kept", "last"] * 2
    assert [each["word"] for each in bodies(project, "said.orm")] == ["kept"] * 2


def test_async_handlers_with_a_blocking_db_do_not_lock_each_other_out(postgres_url, new_project):
    project = new_project(postgres_url)
    project.query("create table counter as select 0 as n")
    app = project.write(MESSAGES + CONTENDING)
    for name in "ab":
        app.bus.send_many(map(app.Go, range(3)), to=f"go.{name}")

    project.run_until_idle()

    assert project.query("select n from counter") == [(6,)]
    assert unfinished(project) == []
