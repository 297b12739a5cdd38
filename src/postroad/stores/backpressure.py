"""How much room the subscriptions that have a `max_pending` have left."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from postroad.core import topics
from postroad.core.inputs import Route
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_REST_PER_MESSAGE = 1e-5  # between counts of a full backlog, so that counting takes a small share of the time

Destination = tuple[str, str]  # a channel, and the kind of message


@dataclass
class Limit:
    subscription: int
    name: str
    max_pending: int
    newest: int  # the log's last number when this was read
    routes: list[Route] = field(default_factory=list)

    def takes(self, destinations: Collection[Destination]) -> bool:
        return any(
            (kind == "event" or role == "tap" or topic == channel) and topics.matches(topic, channel)
            for channel, kind in destinations
            for topic, role in self.routes
        )


def read_limits(sql: Session) -> dict[int, Limit]:
    limits: dict[int, Limit] = {}
    for id, name, max_pending, topic, role, newest in sql(QUERIES.limited):
        limits.setdefault(id, Limit(id, name, max_pending, newest)).routes.append(Route(topic, role))
    return limits


class _Count(NamedTuple):
    pending: int
    newest: int
    at: float


class Gauge:
    """Counts a backlog only when all that the log has gained since the last count could have filled it."""

    def __init__(self) -> None:
        self._counts: dict[int, _Count] = {}

    def room(self, sql: Session, limit: Limit) -> int:
        if last := self._counts.get(limit.subscription):
            age = time.monotonic() - last.at
            room = limit.max_pending - last.pending - (limit.newest - last.newest)
            if room > 0 and age < 1:  # a backlog also grows by retries, timers and replays
                return room
            if last.pending >= limit.max_pending and age < last.pending * _REST_PER_MESSAGE:
                return 0
        pending = int(sql(QUERIES.pending, id=limit.subscription, limit=limit.max_pending)[0][0])
        self._counts[limit.subscription] = _Count(pending, limit.newest, time.monotonic())
        return max(0, limit.max_pending - pending)
