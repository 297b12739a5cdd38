"""Questions that the engine asks about unfinished messages."""

from collections.abc import Sequence

from postroad.core.alerts import DEAD_CHANNEL
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


def is_busy(store: Store, subscriptions: Sequence[int]) -> bool:
    """Whether anything is ready, running or awaiting a retry."""
    with store.reading() as sql:
        return bool(sql(QUERIES.is_busy, ids=list(subscriptions), alerts=DEAD_CHANNEL))


def has_earlier_work(store: Store, bus: str, awaits: str, deadline: float) -> bool:
    """Whether a message that was accepted before the deadline may yet bring what is awaited."""
    type_name, _, key = awaits.partition(" ")
    with store.reading() as sql:
        return bool(sql(QUERIES.earlier_work, bus=bus, type=type_name, key=key, deadline=deadline))
