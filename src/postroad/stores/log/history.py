"""What has become of a message, read in a caller's transaction, which may be the one that sent it."""

from typing import NamedTuple

from postroad.drivers.protocol import Connection
from postroad.stores.sql import PARAMETER, Queries

QUERIES = Queries(__file__)

_HISTORY = {
    "sqlite": PARAMETER.sub("?", QUERIES.history).replace("postroad.", "postroad_"),
    "postgresql": PARAMETER.sub("%s", QUERIES.history),
}


class Entry(NamedTuple):
    """A message, with one of its unfinished deliveries if it has any."""

    number: int
    type: str
    accepted_at: float
    body: bytes | None
    subscription: str | None
    state: str | None  # None without a delivery
    error: str | None
    ended_at: float | None  # when it died or was cancelled
    is_revived: bool | None  # whether an operator has retried it
    is_claimed: bool


async def history(tx: Connection, id: str) -> list[Entry]:
    """The messages whose id is `id`, or begins with it and a colon. They are in order, from one snapshot."""
    return [Entry(*row) for row in await tx.fetch(_HISTORY[tx.dialect], [id, f"{id}:", f"{id};"])]
