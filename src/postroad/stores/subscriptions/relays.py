"""Moves commands between a relay and a store's own handlers, as those come and go.

A relay's route for an exact channel makes it adopt that channel's waiting commands, in order, for
as long as no handler takes them.
"""

from collections.abc import Iterator, Sequence

from postroad.core.messages import topics
from postroad.core.waits import HandlerWait, decode_wait, end_of_group
from postroad.stores.queues import backlog_jobs, workers
from postroad.stores.sql import Database, Queries, Session

QUERIES = Queries(__file__)


class Relays:
    def __init__(self, database: Database) -> None:
        self._database = database

    def offer_missed_commands(self) -> None:
        """Offer commands whose transaction was open when the broker was set, or whose binding is stale."""
        with self._database.reading() as sql:
            channels = [channel for channel in _waiting_channels(sql) if _lacking(sql, channel)]
        for channel in channels:
            with self._database.writing() as sql:
                offer(sql, channel)

    def now(self) -> float:
        """The store's time, which all of a service's relays share."""
        with self._database.reading() as sql:
            return float(sql(QUERIES.now)[0][0])

    def record_in_doubt(self, relay: int, messages: list[int]) -> None:
        with self._database.writing() as sql:
            workers.record_in_doubt(sql, relay, messages)

    def is_recalling(self) -> bool:
        with self._database.reading() as sql:
            return bool(sql(QUERIES.is_recalling))

    def abandoned(self, channels: Sequence[str]) -> list[str]:
        """Those of the channels that once had a handler in this store, and have none now."""
        with self._database.reading() as sql:
            return [name for (name,) in sql(QUERIES.abandoned, channels=list(channels))]


def offer(sql: Session, channel: str) -> None:
    """Let the relays have the commands that wait for a handler on this channel."""
    for relay in _lacking(sql, channel):
        sql(QUERIES.add_route, relay=relay, channel=channel)


def offer_waiting(sql: Session) -> None:
    """Offer waiting commands, also those that a handler is giving up, so that no later one overtakes."""
    for channel in [*_waiting_channels(sql), *(name for (name,) in sql(QUERIES.being_released))]:
        offer(sql, channel)


def recall(sql: Session, channel: str) -> None:
    """Give a new handler the commands that are still here. Sent out, they would return as duplicates."""
    if not channel.startswith(topics.PRIVATE):
        for relay in {relay for relay, topic in sql(QUERIES.routes) if topics.matches(topic, channel)}:
            backlog_jobs.create(sql, "release", relay, channel)


def give_up(sql: Session, subscription: int) -> None:
    """If it is a relay, its commands go back to waiting for a handler."""
    if any(relay == subscription for relay, _ in sql(QUERIES.routes)):
        for (channel,) in sql(QUERIES.command_channels, relay=subscription):
            backlog_jobs.create(sql, "release", subscription, channel)
            offer(sql, channel)


def _lacking(sql: Session, channel: str) -> set[int]:
    """The relays that carry the channel by a pattern, and have no route for its exact name yet."""
    if channel.startswith(topics.PRIVATE):
        return set()
    routes = [(relay, topic) for relay, topic in sql(QUERIES.routes) if topics.matches(topic, channel)]
    return {relay for relay, _ in routes if (relay, channel) not in routes}


def _waiting_channels(sql: Session) -> Iterator[str]:
    """The channels of commands that wait for a handler, found by skipping through the index of waits."""
    after = ""
    while rows := sql(QUERIES.next_awaited, after=after):
        wait = decode_wait(rows[0][0])
        after = end_of_group(wait)
        if isinstance(wait, HandlerWait):
            yield wait.channel
