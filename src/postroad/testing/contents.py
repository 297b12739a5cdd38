"""What a test may ask about the store, and how it gets an empty one."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from postroad.core.delivery import Reason, State
from postroad.core.errors import InvalidMessage
from postroad.core.messages import message_type, type_named
from postroad.core.outgoing import Outgoing
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


@dataclass(frozen=True)
class Unfinished:
    """A message that one subscription has not finished with."""

    message: Any  # decoded, or its bytes if it fits no declared type
    id: str
    channel: str
    subscription: str | None  # None for a command that has no handler
    state: State
    attempts: int
    reason: Reason | None
    error: str | None
    due_at: datetime | None


def sent(store: Store, cls: type, channel: str | None) -> list[Any]:
    declared = message_type(cls)
    with store.reading() as sql:
        rows = sql(QUERIES.sent, type=declared.name)
    return [declared.decode(body, version) for to, version, body in rows if channel in (None, to)]


def as_sent(store: Store, seq: int) -> Outgoing:
    with store.reading() as sql:
        return Outgoing(*sql(QUERIES.as_sent, seq=seq)[0])


def unfinished(store: Store) -> list[Unfinished]:
    with store.reading() as sql:
        return [_unfinished(*row) for row in sql(QUERIES.unfinished)]


def _unfinished(
    type_name: str, version: int, body: bytes | None, due_at: float | None, *details: Any
) -> Unfinished:
    id, channel, subscription, state, attempts, reason, error = details
    due = None if due_at is None else datetime.fromtimestamp(due_at, UTC)
    return Unfinished(
        decoded(type_name, version, body), id, channel, subscription, state, attempts, reason, error, due
    )


def decoded(type_name: str, version: int, body: bytes | None) -> Any:
    declared = type_named(type_name)
    try:
        return declared.decode(body, version) if declared else body
    except InvalidMessage:
        return body


def erase(store: Store) -> None:
    """Leave the store as it was when it was new. The application's own tables are not touched."""
    with store.writing() as sql:
        for (table,) in sql(getattr(QUERIES, f"tables_{store.address.dialect}")):
            sql(f"delete from postroad.{table}")


def next_moment(store: Store, subscriptions: list[int]) -> float | None:
    """When the next timer, retry or rate limit runs out."""
    with store.reading() as sql:
        moment: float | None = sql(QUERIES.next_moment, ids=subscriptions)[0][0]
    return moment


def census(store: Store) -> list[Any]:
    """Differs after any claim that did something, even one that returned no message."""
    with store.reading() as sql:
        return list(sql(QUERIES.census))
