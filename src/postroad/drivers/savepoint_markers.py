"""Numbered markers that show which savepoints a handler rolled back, so that its sends can be undone too.

A marker disappears when the savepoint around it is rolled back. On PostgreSQL a marker is an open cursor,
which needs no privileges and, unlike a setting, survives `RESET ALL`.
"""

from postroad.drivers.protocol import Connection

MARKS_TABLE = "postroad_marks"

_TABLE = f"create temporary table if not exists {MARKS_TABLE} (number integer)"
_CURSOR = "postroad_mark_"


async def add_marker(tx: Connection, number: int) -> None:
    if tx.dialect == "sqlite":
        await tx.fetch(_TABLE)
        await tx.fetch(f"insert into {MARKS_TABLE} values (?)", [number])
    else:
        await tx.fetch(f"declare {_CURSOR}{number} cursor for select")


async def take_markers(tx: Connection) -> set[int]:
    if tx.dialect == "sqlite":
        await tx.fetch(_TABLE)
        return {number for (number,) in await tx.fetch(f"delete from {MARKS_TABLE} returning number")}
    cursors = await tx.fetch(
        "select name from pg_catalog.pg_cursors where starts_with(name, %s::text)", [_CURSOR]
    )
    numbers = {int(row[0].removeprefix(_CURSOR)) for row in cursors}
    if numbers:  # The next run in this transaction numbers its markers from 0 again.
        await tx.fetch("; ".join(f"close {_CURSOR}{number}" for number in numbers))
    return numbers
