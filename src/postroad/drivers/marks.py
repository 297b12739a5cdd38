"""Numbers left in a transaction, which go if the savepoint around them is rolled back."""

from postroad.drivers.protocol import Connection

MARKS_TABLE = "postroad_marks"

_TABLE = f"create temporary table if not exists {MARKS_TABLE} (number integer)"
_SETTING = "current_setting('postroad.marks', true)"


async def leave_mark(tx: Connection, number: int) -> None:
    if tx.dialect == "sqlite":
        await tx.fetch(_TABLE)
        await tx.fetch("insert into postroad_marks values (?)", [number])
    else:
        await tx.fetch(
            f"select set_config('postroad.marks', concat({_SETTING}, %s::text), true)", [f" {number}"]
        )


async def take_marks(tx: Connection) -> set[int]:
    if tx.dialect == "sqlite":
        await tx.fetch(_TABLE)
        return {number for (number,) in await tx.fetch("delete from postroad_marks returning number")}
    [(numbers, _)] = await tx.fetch(f"select {_SETTING}, set_config('postroad.marks', %s::text, true)", [""])
    return set(map(int, (numbers or "").split()))
