"""A store that is one shard of a service stays that shard for good."""

import secrets
from collections.abc import Callable

from postroad.core.errors import DeclarationError
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


def record(sql: Session, lock: Callable[[], None], bus: str, shard: str | None) -> None:
    if shard and not sql(QUERIES.recorded, bus=bus):
        lock()
        if sql(QUERIES.has_sent, bus=bus) and not sql(QUERIES.recorded, bus=bus):
            raise DeclarationError(
                f"{bus} has used this store without `share`, so it may hold any key: "
                f"give share {shard} a new store, and every process that uses it the same broker URL"
            )
        sql(QUERIES.record, bus=bus, share=shard, token=secrets.token_hex(4))
    for recorded, _ in sql(QUERIES.recorded, bus=bus):
        if recorded != shard:
            raise DeclarationError(
                f"this store is share {recorded} of {bus}, and holds only that share's keys: "
                f"put share={recorded} in the broker's URL, or use the right store"
            )
