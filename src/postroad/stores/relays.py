"""Moves commands between a relay and a store's own handlers, as those come and go.

A relay's route for an exact channel makes it adopt that channel's waiting commands, in order, for
as long as no handler takes them.
"""

from collections.abc import Iterator, Sequence

from postroad.core import topics
from postroad.stores import reshaping
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_LAST_CHARACTER = "\U0010ffff"


def offer(sql: Session, channel: str) -> None:
    """Let the relays have the commands that wait for a handler on this channel."""
    for relay in _lacking(sql, channel):
        sql(QUERIES.add_route, relay=relay, channel=channel)


def offer_waiting(sql: Session) -> None:
    """Also those that a handler is still giving up, which later commands would overtake in the relay."""
    for channel in [*_waiting_channels(sql), *(name for (name,) in sql(QUERIES.being_released))]:
        offer(sql, channel)


def offer_stragglers(store: Store) -> None:
    """Commands from a transaction that was open when the broker was set, or from a stale binding."""
    with store.reading() as sql:
        channels = [channel for channel in _waiting_channels(sql) if _lacking(sql, channel)]
    for channel in channels:
        with store.writing() as sql:
            offer(sql, channel)


def recall(sql: Session, channel: str) -> None:
    """Give a new handler the commands that have not left yet. Sent out, they would come back as repeats."""
    if not channel.startswith(topics.PRIVATE):
        for relay in {relay for relay, topic in sql(QUERIES.routes) if topics.matches(topic, channel)}:
            reshaping.order(sql, "release", relay, channel)


def give_up(sql: Session, subscription: int) -> None:
    """If it is a relay, its commands go back to waiting for a handler."""
    if any(relay == subscription for relay, _ in sql(QUERIES.routes)):
        for (channel,) in sql(QUERIES.command_channels, relay=subscription):
            reshaping.order(sql, "release", subscription, channel)
            offer(sql, channel)


def is_recalling(store: Store) -> bool:
    with store.reading() as sql:
        return bool(sql(QUERIES.is_recalling))


def abandoned(store: Store, channels: Sequence[str]) -> list[str]:
    """Those of the channels that once had a handler in this store, and have none now."""
    with store.reading() as sql:
        return [name for (name,) in sql(QUERIES.abandoned, channels=list(channels))]


def _lacking(sql: Session, channel: str) -> set[int]:
    if channel.startswith(topics.PRIVATE):
        return set()
    routes = [(relay, topic) for relay, topic in sql(QUERIES.routes) if topics.matches(topic, channel)]
    return {relay for relay, _ in routes if (relay, channel) not in routes}


def _waiting_channels(sql: Session) -> Iterator[str]:
    """Hops through the index of all that is awaited. Only a channel's name has no space or `#` in it."""
    after = ""
    while rows := sql(QUERIES.next_awaited, after=after):
        [(after,)] = rows
        if after.startswith("#"):
            after = max(after, f"#{_LAST_CHARACTER}")
        elif " " in after:
            after = max(after, f"{after.partition(' ')[0]} {_LAST_CHARACTER}")
        else:
            yield after
