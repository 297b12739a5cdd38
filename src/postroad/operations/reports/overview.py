"""The system as a whole: its flow, its throughput and lag over time, and its workers."""

from datetime import datetime

import msgspec

from postroad.operations.access import Access
from postroad.operations.directory import Directory
from postroad.operations.reports.flow import FlowMap, read_flow
from postroad.operations.reports.traffic import RecentTraffic
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.monitoring import Counters, LagSample
from postroad.stores.admin.subscriptions import NO_HANDLER_ID
from postroad.stores.queues.lag import KEPT_MINUTES


class Point(msgspec.Struct):
    """The statistics of one minute.

    Attributes:
        at: The start of the minute.
        handled: Messages that were handled.
        filtered: Messages that were filtered out.
        failed: Attempts that failed.
        dead: Messages that became dead letters.
        seconds: Time spent in handlers that succeeded.
        lag_seconds: The worst lag that was sampled.
    """

    at: datetime
    handled: int = 0
    filtered: int = 0
    failed: int = 0
    dead: int = 0
    seconds: float = 0.0
    lag_seconds: float = 0.0


class Total(msgspec.Struct):
    """A subscription's statistics since it was created.

    Attributes:
        bus: Its bus.
        subscription: Its name.
        handled: Messages that were handled.
        filtered: Messages that were filtered out.
        failed: Attempts that failed.
        dead: Messages that became dead letters.
        seconds: Time spent in handlers that succeeded.
    """

    bus: str
    subscription: str
    handled: int
    filtered: int
    failed: int
    dead: int
    seconds: float


class Health(msgspec.Struct):
    """What a worker last reported about a source or a broker.

    Attributes:
        name: The source or broker.
        problem: What is wrong, or None if it is healthy.
        since: When the worker reported this state.
    """

    name: str
    problem: str | None
    since: datetime


class Worker(msgspec.Struct):
    """A worker process that is registered in the store.

    Attributes:
        id: Its id in the store.
        bus: The bus that it runs.
        host: Its host name.
        pid: Its process id.
        started_at: When it started.
        is_alive: False if it has died or stalled, and nobody has taken over its claims yet.
        running: How many messages it has claimed.
        sources: The health of its sources and brokers.
    """

    id: int
    bus: str
    host: str
    pid: int
    started_at: datetime
    is_alive: bool
    running: int
    sources: list[Health]


class Overview:
    """Reports on the system as a whole."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._traffic = RecentTraffic()

    def flow(self) -> FlowMap:
        """Map which subscriptions take and send to which channels.

        What was really sent and replied is read from the newest 5,000 messages. This object remembers
        it for a day, so that a rare message stays on the map when a busy channel has buried it.

        Returns:
            The map, drawn from the routes and the recent log.
        """
        with self._access.reader() as reader:
            return read_flow(reader, self._traffic)

    def topics(self) -> dict[str, str | None]:
        """List every channel and pattern that is declared or subscribed to.

        Returns:
            For each, the name of the type that it is declared to carry, or None.
        """
        with self._access.reader() as reader:
            subscribed = dict.fromkeys(route.topic for route in reader.subscriptions.routes())
            return subscribed | {channel.name: channel.type for channel in reader.subscriptions.channels()}

    def series(self, minutes: int = 60, subscription: str | None = None) -> list[Point]:
        """Read throughput and lag, minute by minute.

        Args:
            minutes: How many minutes to cover, up to a week.
            subscription: Only this subscription. The default adds all of them up.

        Returns:
            A point for every minute, ending with the current one.

        Raises:
            NotFound: There is no such subscription.
            Refused: Several buses have that name.
        """
        minutes = min(max(minutes, 1), KEPT_MINUTES)
        with self._access.reader() as reader:
            ids, last = Directory(reader).ids(subscription), int(reader.now() // 60)
            first = last - minutes + 1
            points = {minute: Point(to_datetime(minute * 60)) for minute in range(first, last + 1)}
            for id in ids:
                for minute, counters in reader.monitoring.counters_by_minute(id, first).items():
                    if point := points.get(minute):
                        point.handled += counters.handled
                        point.filtered += counters.filtered
                        point.failed += counters.failed
                        point.dead += counters.dead
                        point.seconds += counters.seconds
            lags = reader.monitoring.lag_samples(first)
            lags += [LagSample(last, id, reader.queues.lag(id)) for id in ids if id != NO_HANDLER_ID]
        for lag in lags:
            if lag.subscription in ids and (point := points.get(lag.minute)):
                point.lag_seconds = max(point.lag_seconds, lag.seconds)
        return list(points.values())

    def totals(self) -> list[Total]:
        """Read the statistics since each subscription was created.

        Returns:
            One entry for each subscription.
        """
        with self._access.reader() as reader:
            directory, counters = Directory(reader), reader.monitoring.counters_by_subscription()
        return [
            Total(each.bus, each.name, **msgspec.structs.asdict(counters.get(each.id, Counters())))
            for each in directory
        ]

    def workers(self) -> list[Worker]:
        """List the registered workers.

        Returns:
            The workers, ordered by bus and start.
        """
        with self._access.reader() as reader:
            workers, health = reader.monitoring.workers(), reader.monitoring.health()
            running = reader.monitoring.running_by_worker()
        stalled = self._access.store.presence.stalled_workers()
        return [
            Worker(
                id=worker.id,
                bus=worker.bus,
                host=worker.host,
                pid=worker.pid,
                started_at=to_datetime(worker.started_at),
                is_alive=worker.id not in stalled,
                running=running.get(worker.id, 0),
                sources=[
                    Health(each.name, each.problem, to_datetime(each.since))
                    for each in health
                    if each.worker == worker.id
                ],
            )
            for worker in workers
        ]
