"""Unfinished messages by state. A query with a `limit` reads no more messages than that."""

from typing import Literal, NamedTuple, TypeAlias

import msgspec

from postroad.core.messages.delivery import Reason, State
from postroad.core.waits import AnyWait, HandlerWait, MessageWait, PatternWait, decode_wait, end_of_group
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.queues.lag import lag
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

CountedState: TypeAlias = Literal["running", "ready", "held", "dead"]


class StoredDelivery(msgspec.Struct):
    wait: AnyWait | None
    message: int
    subscription: int
    state: State
    attempts: int
    due_at: float | None
    reason: Reason | None
    error: str | None
    died_at: float | None
    wait_until: float | None
    waiting_since: float | None
    key: str | None
    expires_at: float | None  # set only while it waits


class WaitingPlace(NamedTuple):
    """Waiting messages are listed in this order."""

    wait: str = ""  # encoded
    message: int = 0
    subscription: int = 0


class WaitingCount(msgspec.Struct):
    subscription: int
    channel: str  # empty unless the messages have no handler
    state: State
    count: int
    first_message: int


class WaitGroup(msgspec.Struct):
    """The messages of one subscription that wait for the same thing."""

    wait: AnyWait
    subscription: int
    count: int
    first_message: int
    since: float | None
    until: float | None


class QueueReader(QueryGroup):
    def _count(self, query: str, /, **parameters: object) -> int:
        return int(self._sql(f"select count(*) from ({query}) as counted", **parameters)[0][0])

    def deliveries(self, messages: list[int]) -> list[StoredDelivery]:
        """One for each subscription that has not finished one of these messages."""
        rows = self._sql(QUERIES.deliveries, messages=messages)
        return [StoredDelivery(decode_wait(wait) if wait else None, *rest) for wait, *rest in rows]

    def lag(self, subscription: int) -> float:
        """The age in seconds of the oldest message that is ready, running or awaiting a retry."""
        return lag(self._sql, subscription)

    def has_queued(self, subscription: int) -> bool:
        """Whether any message is ready, running or held, or blocks its key."""
        return bool(self._sql(QUERIES.has_queued, id=subscription))

    def count(self, subscription: int, state: CountedState, limit: int) -> int:
        return self._count(getattr(QUERIES, state), id=subscription, limit=limit)

    def count_timed(self, subscription: int, limit: int) -> dict[State, int]:
        """Count the messages that have a due time, by state."""
        return self._mapping(QUERIES.count_timed, id=subscription, limit=limit)

    def count_waiting(self, limit: int) -> list[WaitingCount]:
        """Count the messages that have a wait on record. Those without a handler may also be dead."""
        return self._records(WaitingCount, QUERIES.count_waiting, limit=limit)

    def wait_groups(self, subscriptions: list[int], limit: int, max_groups: int) -> list[WaitGroup]:
        """The largest groups first."""
        rows = self._sql(QUERIES.wait_groups, ids=subscriptions, limit=limit, max_groups=max_groups)
        return [WaitGroup(decode_wait(wait), *rest) for wait, *rest in rows]

    def waiting(
        self, subscriptions: list[int], after: WaitingPlace, is_one_wait: bool, limit: int
    ) -> list[WaitingPlace]:
        """The next waiting messages. With `is_one_wait`, only those that share the wait of `after`."""
        asked = {"ids": subscriptions, "is_one_wait": is_one_wait, "limit": limit, **after._asdict()}
        return self._records(WaitingPlace, QUERIES.waiting, **asked)

    def waiting_under(self, key: str, parked: list[PatternWait], limit: int) -> list[int]:
        """Those with one of these waits, those that await this key, and those of it with no handler."""
        waits, channels, after = [each.encode() for each in parked], [], ""
        while following := self._column(QUERIES.next_wait, after=after):
            after = end_of_group(wait := decode_wait(following[0]))
            if isinstance(wait, MessageWait):
                waits.append(MessageWait(wait.type, key).encode())
            elif isinstance(wait, HandlerWait):
                channels.append(wait.encode())
        return [
            *self._column(QUERIES.waiting_for, waits=waits, limit=limit),
            *self._column(QUERIES.without_handler, channels=channels, key=key, limit=limit),
        ]

    def default_priority(self, channel: str) -> int | None:
        """The priority of the channel's type, if a subscription has declared that."""
        return next(iter(self._column(QUERIES.default_priority, channel=channel)), None)

    def blocking(self, subscription: int, key: str, limit: int) -> list[int]:
        """The messages that keep the later ones of this key from running."""
        return self._column(QUERIES.blocking, id=subscription, key=key, limit=limit)

    def held(self, subscription: int, key: str | None, limit: int) -> list[int]:
        """The blocked messages of this key, in queue order."""
        return self._column(QUERIES.held_with_key, id=subscription, key=key, limit=limit)

    def count_held(self, subscription: int, key: str | None, limit: int) -> int:
        return self._count(QUERIES.held_with_key, id=subscription, key=key, limit=limit)

    def count_held_by_key(self, subscription: int, limit: int) -> dict[str, int]:
        return self._mapping(QUERIES.count_held_by_key, id=subscription, limit=limit)
