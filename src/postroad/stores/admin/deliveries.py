"""An operator's changes to messages that are neither running nor finished."""

from collections import Counter

from postroad.core.address import Dialect
from postroad.core.limits import storable
from postroad.core.messages.delivery import Outcome, Reason
from postroad.core.runs.settlement import Statistics
from postroad.core.waits import AnyWait
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Queries, Session, json_text

QUERIES = Queries(__file__)


class DeliveryWriter(QueryGroup):
    def __init__(self, sql: Session, dialect: Dialect) -> None:
        super().__init__(sql)
        self._dialect = dialect

    def make_due(self, subscription: int, message: int) -> bool:
        """Let a message's wait, backoff or delay end now. Returns False if it has none left."""
        return self._change(QUERIES.make_due, subscription, message=message)

    def give_up(
        self, subscription: int, message: int, wait: AnyWait, reason: Reason, error: str, holds: bool
    ) -> bool:
        """Make a message a dead letter. Returns False if it no longer has this wait."""
        death = {"reason": reason, "error": storable(error), "holds": holds}
        is_dead = self._change(QUERIES.give_up, subscription, message=message, wait=wait.encode(), **death)
        if is_dead and subscription:
            self._sql(QUERIES.count_dead, subscription=subscription, statistics=json_text(Statistics(dead=1)))
        return is_dead

    def _change(self, query: str, subscription: int, /, **parameters: object) -> bool:
        keys = self._mapping(query, subscription=subscription, **parameters)
        record_changes(self._sql, subscription, keys.items())
        return bool(keys)

    def withdraw(self, messages: list[int], with_dead: bool) -> list[tuple[int, int]]:
        """Cancel the messages that no subscription has begun or finished, as `remove` does.

        What a detour's filter has made of one of them goes with it.
        """
        query = QUERIES.for_dialect("withdrawable", self._dialect)
        found = self._column(query, messages=messages, with_dead=with_dead)
        return self.remove([*found, *self._column(QUERIES.passed_on_with, messages=found)], "cancelled")

    def remove(self, messages: list[int], outcome: Outcome) -> list[tuple[int, int]]:
        """End the messages wherever they are not running. Returns each message and subscription."""
        removed = self._sql(QUERIES.remove, messages=messages)
        copies = Counter(message for message, _, _, recipients in removed if recipients)
        for message, subscription, key, recipients in removed:
            ended = {"outcome": outcome, "is_whole": copies[message] >= max(1, recipients)}
            self._sql(QUERIES.record_outcome, message=message, subscription=subscription, **ended)
            record_changes(self._sql, subscription, [(message, key)])
        return [(message, subscription) for message, subscription, *_ in removed]
