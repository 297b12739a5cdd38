"""The state of open groups, gaps and process instances. A label says which of the three a state is."""

import msgspec

from postroad.core.address import Dialect
from postroad.core.waits import PatternWait
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Queries, Session
from postroad.stores.subscriptions.rekeying import lock_claims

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


class SentByPattern(msgspec.Struct):
    number: int
    id: str
    type: str


class PatternStateReader(QueryGroup):
    def count_open(self, limit: int) -> list[OpenStateCount]:
        return self._records(OpenStateCount, QUERIES.count_open, limit=limit)

    def oldest_open(
        self, subscriptions: list[int], labels: set[str], after: tuple[float, int, str], limit: int
    ) -> list[OpenState]:
        """Up to `limit` for each label, past an `opened_at`, a subscription and a key."""
        opened_at, id, key = after
        asked = {"ids": subscriptions, "limit": limit, "opened_at": opened_at, "subscription": id, "key": key}
        return [
            state
            for label in labels
            for state in self._records(OpenState, QUERIES.oldest_open, label=label, **asked)
        ]

    def open_with_key(self, subscription: int, key: str) -> list[OpenState]:
        return self._records(OpenState, QUERIES.open_with_key, id=subscription, key=key)

    def value(self, state: OpenState) -> bytes | None:
        """None if the state has been deleted since it was listed."""
        values = self._column(QUERIES.value, id=state.subscription, key=state.key, part=state.part)
        return next(iter(values), None)

    def named_parts(self, subscription: int, key: str, parts: list[str]) -> dict[str, bytes]:
        return self._mapping(QUERIES.named_parts, id=subscription, key=key, parts=parts)

    def parts_under(self, subscription: int, key: str, word: str) -> dict[str, bytes]:
        """The parts whose name is this word, a space and more. `!` is the character after the space."""
        return self._mapping(QUERIES.parts_between, id=subscription, key=key, low=f"{word} ", high=f"{word}!")

    def sent_by(self, subscription: int, ids: list[str]) -> list[SentByPattern]:
        """The pattern's own timers and requests that have these ids, as long as they are in the log."""
        return self._records(SentByPattern, QUERIES.sent_by, subscription=subscription, ids=ids)

    def results(self, subscription: int, causes: list[int]) -> dict[int, int]:
        """What the pattern sent when it ran these messages: the cause of each, by its number."""
        return self._mapping(QUERIES.results, subscription=subscription, causes=causes)

    def groups_of_timers(
        self, subscription: int, messages: list[int], timer_type: str, part: str
    ) -> list[GroupOfTimer]:
        """For each of the messages that is a timer, the open group that has the timer's key."""
        asked = {"id": subscription, "messages": messages, "timer_type": timer_type, "part": part}
        return self._records(GroupOfTimer, QUERIES.groups_of_timers, **asked)


class PatternStateWriter(PatternStateReader):
    def __init__(self, sql: Session, dialect: Dialect) -> None:
        super().__init__(sql)
        self._dialect = dialect

    def replace(self, subscription: int, key: str, part: str, value: bytes) -> None:
        """Replace all of a key's state with one part, which expires after the bus's retention."""
        self.delete(subscription, key)
        self.set_expiring(subscription, key, part, value)

    def delete(self, subscription: int, key: str) -> None:
        self._sql(QUERIES.delete, id=subscription, key=key)

    def set_expiring(self, subscription: int, key: str, part: str, value: bytes) -> None:
        self._sql(QUERIES.set_expiring, id=subscription, key=key, part=part, value=value)

    def lock_key(self, subscription: int, key: str) -> bool:
        """Keep the key from being claimed until the commit. Returns False if it is running already."""
        lock_claims(self._sql, self._dialect, subscription)
        return not self._sql(QUERIES.is_key_running, subscription=subscription, key=key)

    def delete_parts(self, subscription: int, key: str, parts: list[str]) -> None:
        self._sql(QUERIES.delete_parts, subscription=subscription, key=key, parts=parts)

    def update_part(self, subscription: int, key: str, part: str, value: bytes) -> None:
        self._sql(QUERIES.update_part, subscription=subscription, key=key, part=part, value=value)

    def wake(self, wait: PatternWait) -> None:
        record_changes(self._sql, wait.subscription, self._mapping(QUERIES.wake, wait=wait.encode()).items())
