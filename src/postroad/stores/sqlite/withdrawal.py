"""Deletes deliveries that no worker has claimed, and records why."""

from collections import Counter
from collections.abc import Sequence

from postroad.core.messages.delivery import Outcome
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import Rows
from postroad.stores.sql import Queries, json_text

QUERIES = Queries(__file__)


def withdrawable(
    db: DbapiConnection, now: float, numbers: Sequence[int], with_dead: bool = True
) -> list[int]:
    """The messages that no subscription has begun or finished. Wire taps do not count."""
    asked = {"numbers": json_text(numbers), "with_dead": with_dead, "now": now}
    return [number for (number,) in db.execute(QUERIES.withdrawable, asked)]


def withdraw_messages(
    db: DbapiConnection, now: float, numbers: Sequence[int], why: Outcome, with_dead: bool = True
) -> list[int]:
    """What a detour's filter has made of one of them goes with it."""
    withdrawn = remove_unclaimed(db, now, withdrawable(db, now, numbers, with_dead), why)
    if others := db.execute(QUERIES.passed_on_with, [json_text(withdrawn)]):
        remove_unclaimed(db, now, [number for (number,) in others], why)
    return withdrawn


def remove_unclaimed(db: DbapiConnection, now: float, numbers: Sequence[int], why: Outcome) -> list[int]:
    return record_removed(db, now, db.execute(QUERIES.remove_unclaimed, [json_text(numbers)]), why)


def record_removed(db: DbapiConnection, now: float, removed: Rows, why: Outcome) -> list[int]:
    """`removed` has the message, subscription, key and `recipients` of each. Returns the messages."""
    copies = Counter(message for message, _, _, recipients in removed if recipients)
    whole = {message for message, _, _, recipients in removed if copies[message] >= recipients > 0}
    db.execute_many(QUERIES.record_outcome, ((each, id, now, why, each in whole) for each, id, *_ in removed))
    for subscription in {id for _, id, *_ in removed} - {0}:
        messages, _, keys, _ = zip(*(row for row in removed if row[1] == subscription), strict=True)
        db.execute(QUERIES.record_change, [subscription, json_text(messages), json_text(set(keys))])
    return list({message for message, *_ in removed})
