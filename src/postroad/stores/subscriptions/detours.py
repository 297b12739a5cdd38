"""A detour lends a subscription's queued messages to a filter.

Routes stay as they are, so no send can race with a detour's start or end. The subscription's own worker moves
each message to the filter's queue when its turn comes. A message keeps its position there, what the filter
passes on takes that position, and so does whatever the filter gives back at the end. That keeps the order.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from postroad.core.messages.delivery import Delivery
from postroad.core.runs.settlement import Statistics
from postroad.stores.queues.changes import record_changes
from postroad.stores.queues.workers import remove_cancelled
from postroad.stores.sql import Answer, Database, Queries, Session, json_text

QUERIES = Queries(__file__)

_STEP = 2000  # messages in one statement, so that none runs into its timeout


class Detour(NamedTuple):
    subscription: int
    via: int
    exit: str


class Returned(NamedTuple):
    """A message that a filter still had when its detour ended."""

    message: int
    key: str | None
    state: str


def detours(sql: Session) -> list[Detour]:
    return [Detour(*row) for row in sql(QUERIES.all)]


def add(sql: Session, detour: Detour) -> bool:
    """Returns False if the subscription has a detour already."""
    return bool(sql(QUERIES.add, **detour._asdict()))


def remove(sql: Session, subscription: int) -> int | None:
    """Returns the filter, if there was a detour. `take_back` must follow in the same transaction."""
    return next((via for (via,) in sql(QUERIES.remove, id=subscription)), None)


def take_back(sql: Session, answer: Answer, subscription: int, via: int) -> Iterator[list[Returned]]:
    """Move a subscription's messages back from a filter. One that is running there loses its claim."""
    ids, after = {"id": subscription, "via": via}, 0
    while messages := [message for (message,) in sql(QUERIES.lent, **ids, after=after, step=_STEP)]:
        returned = [Returned(*row) for row in sql(QUERIES.take_back, **ids, messages=messages)]
        numbers = [each.message for each in returned]
        sql(QUERIES.forget_outcome, id=subscription, messages=numbers)
        if cancelled := remove_cancelled(sql, numbers):
            answer(sorted(cancelled))
        for each in subscription, via:
            record_changes(sql, each, [(message, key) for message, key, _ in returned])
        yield sorted(each for each in returned if each.message not in cancelled)
        after = messages[-1]


class Detours:
    """What a detoured subscription's worker needs."""

    def __init__(self, database: Database, on_commit: Callable[[], None]) -> None:
        self._database = database
        self._on_commit = on_commit

    def divert(self, subscription: int, worker: int, deliveries: Sequence[Delivery]) -> set[int]:
        """Move messages of one claim to the filter, and return those that moved. None do after the end."""
        with self._database.writing() as sql:
            if not (locked := sql(QUERIES.lock, id=subscription)):
                return set()
            [(via, since)] = locked
            messages = [each.message for each in deliveries if each.position > since]
            claimed = {"id": subscription, "worker": worker, "claim": deliveries[0].claim}
            replaced = sql(QUERIES.drop_own_copies, via=via, messages=messages)
            moved = sql(QUERIES.divert, **claimed, via=via, messages=messages)
            numbers = [message for message, _, _ in moved]
            sql(QUERIES.record_outcome, id=subscription, messages=numbers)
            record_changes(sql, via, [*replaced, *((message, key) for message, key, _ in moved)])
            # They will be claimed again, and must count against a rate only then.
            refund = Statistics(unspent_by_tenant=Counter(tenant for _, _, tenant in moved))
            keys = json_text({key for _, key, _ in moved})
            sql(QUERIES.record_change, id=subscription, keys=keys, statistics=json_text(refund))
        self._on_commit()
        return set(numbers)
