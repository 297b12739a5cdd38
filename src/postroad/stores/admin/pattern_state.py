"""The state of open groups, gaps and process instances. A label says which of the three a state is."""

import msgspec

from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


class OpenState(msgspec.Struct, order=True):
    opened_at: float
    subscription: int
    key: str
    part: str
    label: str


class OpenStateCount(msgspec.Struct):
    subscription: int
    label: str
    count: int
    oldest_seconds: float


class GroupOfTimer(msgspec.Struct):
    timer_id: str
    key: str
    value: bytes


class PatternStateReader(QueryGroup):
    def count_open(self, limit: int) -> list[OpenStateCount]:
        return self._records(OpenStateCount, QUERIES.count_open, limit=limit)

    def oldest_open(self, subscriptions: list[int], limit: int, scan_limit: int) -> list[OpenState]:
        """Up to `limit` for each label, found among the `scan_limit` oldest of all subscriptions."""
        asked = {"ids": subscriptions, "limit": limit, "scan_limit": scan_limit}
        return [
            state
            for label in self._distinct(QUERIES.next_label)
            for state in self._records(OpenState, QUERIES.oldest_open, label=label, **asked)
        ]

    def open_with_key(self, subscription: int, key: str) -> list[OpenState]:
        return self._records(OpenState, QUERIES.open_with_key, id=subscription, key=key)

    def value(self, state: OpenState) -> bytes | None:
        """None if the state has been deleted since it was listed."""
        values = self._column(QUERIES.value, id=state.subscription, key=state.key, part=state.part)
        return next(iter(values), None)

    def groups_of_timers(
        self, subscription: int, messages: list[int], timer_type: str, part: str
    ) -> list[GroupOfTimer]:
        """For each of the messages that is a timer, the open group that has the timer's key."""
        asked = {"id": subscription, "messages": messages, "timer_type": timer_type, "part": part}
        return self._records(GroupOfTimer, QUERIES.groups_of_timers, **asked)


class PatternStateWriter(PatternStateReader):
    def replace(self, subscription: int, key: str, part: str, value: bytes) -> None:
        """Replace all of a key's state with one part, which expires after the bus's retention."""
        self.delete(subscription, key)
        self.set_expiring(subscription, key, part, value)

    def delete(self, subscription: int, key: str) -> None:
        self._sql(QUERIES.delete, id=subscription, key=key)

    def set_expiring(self, subscription: int, key: str, part: str, value: bytes) -> None:
        self._sql(QUERIES.set_expiring, id=subscription, key=key, part=part, value=value)
