"""Statistics, lag samples, recent sends and workers. A minute is counted from the epoch."""

from collections.abc import Collection

import msgspec

from postroad.core.messages.outgoing import REPLIER
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.sql import Queries
from postroad.stores.subscriptions.brokers import StoredBroker, read_brokers

QUERIES = Queries(__file__)


class Counters(msgspec.Struct):
    handled: int = 0
    filtered: int = 0
    failed: int = 0
    dead: int = 0
    seconds: float = 0.0


class LagSample(msgspec.Struct):
    minute: int
    subscription: int
    seconds: float


class Send(msgspec.Struct, frozen=True, order=True):
    sender: int
    channel: str
    is_reply: bool


class StoredWorker(msgspec.Struct):
    id: int
    bus: str
    host: str
    pid: int
    started_at: float


class StoredHealth(msgspec.Struct):
    worker: int
    name: str
    problem: str | None
    since: float


class MonitoringReader(QueryGroup):
    def counters_by_minute(self, subscription: int, first_minute: int) -> dict[int, Counters]:
        rows = self._sql(QUERIES.counters_by_minute, id=subscription, first=first_minute)
        return {minute: Counters(*counters) for minute, *counters in rows}

    def current_rates(self, subscription: int, now: float) -> tuple[float, float]:
        """Messages handled and attempts failed a second, over the last four to six seconds."""
        start = int(now // 2 * 2) - 4
        minute, second = divmod(start, 60)
        [(handled, failed)] = self._sql(QUERIES.counters_since, id=subscription, minute=minute, second=second)
        return handled / (now - start), failed / (now - start)

    def counters_by_subscription(self) -> dict[int, Counters]:
        return {id: Counters(*counters) for id, *counters in self._sql(QUERIES.counters_by_subscription)}

    def lag_samples(self, first_minute: int) -> list[LagSample]:
        return self._records(LagSample, QUERIES.lag_samples, first=first_minute)

    def recent_sends(self, limit: int) -> list[Send]:
        """Which subscriptions sent to which channels, among the newest `limit` messages."""
        rows = self._sql(QUERIES.recent_sends, limit=limit, reply=f'%"{REPLIER}":%')
        return [Send(sender, channel, bool(is_reply)) for sender, channel, is_reply in rows]

    def workers(self) -> list[StoredWorker]:
        """All that are registered, including stalled ones, ordered by bus and start."""
        return self._records(StoredWorker, QUERIES.workers)

    def left_out(self, stalled_workers: Collection[int]) -> list[tuple[str, str]]:
        """The bus and name of each subscription that all of its bus's live workers exclude."""
        excluded: dict[str, set[str]] = {}
        for id, bus, encoded in self._sql(QUERIES.excluded):
            if id not in stalled_workers:
                names = set(msgspec.json.decode(encoded))
                excluded[bus] = excluded.get(bus, names) & names
        return sorted((bus, name) for bus, names in excluded.items() for name in names)

    def running_by_worker(self) -> dict[int, int]:
        return self._mapping(QUERIES.running_by_worker)

    def brokers(self) -> list[StoredBroker]:
        return read_brokers(self._sql)

    def health(self) -> list[StoredHealth]:
        """What each worker last reported about each of its sources, ordered by source."""
        return self._records(StoredHealth, QUERIES.health)
