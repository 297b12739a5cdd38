"""The system as a whole: its flow, its throughput and lag over time, and its workers."""

from datetime import datetime

import msgspec

from postroad.core.messages import topics
from postroad.operations.access import Access, Directory, moment, now
from postroad.operations.reports.status import SubscriptionStatus, read_status
from postroad.stores.queues.lag import KEPT_MINUTES, lag
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


class Node(msgspec.Struct):
    id: str  # `bus/name`
    status: SubscriptionStatus
    takes: list[str]  # channels
    sends: list[str]
    is_tap: bool
    handled_per_second: float  # over this minute and the one before
    failed_per_second: float


class Channel(msgspec.Struct):
    name: str  # or a pattern that no known channel matches
    kind: str | None
    without_handler: int = 0


class FlowMap(msgspec.Struct):
    channels: list[Channel]
    nodes: list[Node]


class Point(msgspec.Struct):
    at: datetime  # the minute's start
    handled: int = 0
    filtered: int = 0
    failed: int = 0  # attempts
    dead: int = 0
    seconds: float = 0.0  # spent in handlers that succeeded
    lag_seconds: float = 0.0  # the worst seen


class Total(msgspec.Struct):
    """Since the subscription was made."""

    bus: str
    subscription: str
    handled: int
    filtered: int
    failed: int
    dead: int
    seconds: float


class Health(msgspec.Struct):
    name: str
    problem: str | None
    since: datetime


class Worker(msgspec.Struct):
    id: int
    bus: str
    host: str
    pid: int
    started_at: datetime
    is_alive: bool
    running: int
    sources: list[Health]  # brokers and folders among them


class Overview:
    def __init__(self, access: Access) -> None:
        self._access = access

    def flow(self) -> FlowMap:
        """The routes are the store's, so a detour shows. What a node sends is as its annotations say."""
        with self._access.reading() as sql:
            statuses, directory, time = read_status(sql, 1).subscriptions, Directory(sql), now(sql)
            kinds = {name: kind for name, kind, _ in sql(QUERIES.channels)}
            routes = sql(QUERIES.routes)
            rates = {each.id: _rates(sql, each.id, time) for each in directory}
        unhandled = {each.channel: each.waiting for each in statuses if not each.bus}
        by_name = {(each.bus, each.name): each for each in statuses}
        sent = {name for each in directory for name in each.declaration.emits}
        known = sorted(
            {*unhandled, *sent, *(topic for _, topic, _ in routes if not topics.is_pattern(topic))}
        )
        nodes = []
        for each in directory:
            own = [(topic, role) for id, topic, role in routes if id == each.id]
            takes = [
                name for topic, _ in own for name in [n for n in known if topics.matches(topic, n)] or [topic]
            ]
            is_tap = bool(own) and all(role == "tap" for _, role in own)
            if status := by_name.get((each.bus, each.name)):
                takes, sends = list(dict.fromkeys(takes)), each.declaration.emits
                nodes.append(Node(each.full_name, status, takes, sends, is_tap, *rates[each.id]))
        names = sorted({*known, *(name for node in nodes for name in node.takes)})
        return FlowMap([Channel(name, kinds.get(name), unhandled.get(name, 0)) for name in names], nodes)

    def topics(self) -> dict[str, str | None]:
        """Every channel and pattern that is declared or taken, with the type that it is declared to carry."""
        with self._access.reading() as sql:
            taken = dict.fromkeys(topic for _, topic, _ in sql(QUERIES.routes))
            return taken | {name: type for name, _, type in sql(QUERIES.channels)}

    def series(self, minutes: int = 60, subscription: str | None = None) -> list[Point]:
        """A point for every minute up to this one, for one subscription or for all together."""
        minutes = min(max(minutes, 1), KEPT_MINUTES)
        with self._access.reading() as sql:
            ids, last = Directory(sql).ids(subscription), int(now(sql) // 60)
            first = last - minutes + 1
            points = {minute: Point(moment(minute * 60)) for minute in range(first, last + 1)}
            for id in ids:
                for minute, handled, filtered, failed, dead, seconds in sql(
                    QUERIES.tallies, id=id, first=first
                ):
                    if point := points.get(minute):
                        point.handled += handled
                        point.filtered += filtered
                        point.failed += failed
                        point.dead += dead
                        point.seconds += seconds
            lags = [*sql(QUERIES.lags, first=first), *((last, id, lag(sql, id)) for id in ids if id)]
        for minute, id, seconds in lags:
            if id in ids and (point := points.get(minute)):
                point.lag_seconds = max(point.lag_seconds, seconds)
        return list(points.values())

    def totals(self) -> list[Total]:
        with self._access.reading() as sql:
            directory = Directory(sql)
            sums = {id: rest for id, *rest in sql(QUERIES.totals)}
        totals = []
        for each in directory:
            handled, filtered, failed, dead, seconds = sums.get(each.id, [0] * 5)
            counts = int(handled), int(filtered), int(failed), int(dead)
            totals.append(Total(each.bus, each.name, *counts, float(seconds)))
        return totals

    def workers(self) -> list[Worker]:
        with self._access.reading() as sql:
            rows, health = sql(QUERIES.workers), sql(QUERIES.health)
            running: dict[int, int] = dict(map(tuple, sql(QUERIES.running)))
        absent = self._access.absent_workers()
        return [
            Worker(
                id,
                bus,
                host,
                pid,
                moment(started_at),
                id not in absent,
                running.get(id, 0),
                [
                    Health(name, problem, moment(since))
                    for worker, name, problem, since in health
                    if worker == id
                ],
            )
            for id, bus, host, pid, started_at in rows
        ]


def _rates(sql: Session, id: int, time: float) -> tuple[float, float]:
    first = int(time // 60) - 1
    rows = sql(QUERIES.tallies, id=id, first=first)
    seconds = time - first * 60
    return sum(row[1] for row in rows) / seconds, sum(row[3] for row in rows) / seconds
