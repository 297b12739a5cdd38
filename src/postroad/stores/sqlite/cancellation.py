"""Cancels messages and whole conversations. A running message is only marked, until it settles."""

import msgspec

from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.settlement import CANCELLED_MARK, Settlement, Withdrawal
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import Rows
from postroad.stores.sql import Queries, json_text
from postroad.stores.sqlite import faults, withdrawal
from postroad.stores.sqlite.enqueue import enqueue, enqueue_all

QUERIES = Queries(__file__)

# Compensations must run, and a pattern ends its own timers.
_IS_CANCELLABLE = """m.type <> 'postroad.timer' and (m.headers like '%"postroadcleanup":%') is not true"""


def preview(db: DbapiConnection, now: float, wanted: Withdrawal) -> list[int]:
    if wanted.correlation_id is None:
        return withdrawal.withdrawable(db, now, wanted.numbers)
    return list({number for number, is_claimed in _unfinished(db, wanted.correlation_id) if not is_claimed})


def cancel(db: DbapiConnection, now: float, wanted: Withdrawal) -> list[int]:
    if wanted.correlation_id is None:
        withdrawn = withdrawal.withdraw_messages(db, now, wanted.numbers, "cancelled")
        enqueue_all(db, now, faults.for_withdrawn(db, withdrawn))
        return withdrawn
    numbers = {number for number, _ in _unfinished(db, wanted.correlation_id)}
    db.execute(QUERIES.mark_running, [json_text(numbers), wanted.subscription, json_text(wanted.spared)])
    _send_notices(db, now, db.execute(QUERIES.notices, [wanted.correlation_id]))
    withdrawn = withdrawal.remove_unclaimed(db, now, list(numbers), "cancelled")
    enqueue_all(db, now, faults.for_conversation(db, withdrawn))
    return withdrawn


def _unfinished(db: DbapiConnection, correlation_id: str) -> list[tuple[int, bool]]:
    query = QUERIES.unfinished.format(is_cancellable=_IS_CANCELLABLE)
    return list(db.execute(query, {"correlation_id": correlation_id}))


def _send_notices(db: DbapiConnection, now: float, notices: Rows) -> None:
    """They stop a conversation's patterns. Each is marked, which its pattern's next step sees at once."""
    for subscription, key, value in notices:
        notice = value.removeprefix(CANCELLED_MARK)
        db.execute(QUERIES.mark_notice, [CANCELLED_MARK + notice, subscription, key])
        enqueue(db, now, [msgspec.structs.replace(msgspec.json.decode(notice, type=Outgoing), id=new_id())])


def is_any_cancelled(db: DbapiConnection, subscription: int, keys: list[str]) -> bool:
    return bool(keys and db.execute(QUERIES.any_cancelled, [subscription, json_text(keys)]))


def withdraw_effects(db: DbapiConnection, now: float, settlement: Settlement, numbers: list[int]) -> None:
    """For settled messages whose conversation was cancelled while they ran."""
    asked = [json_text(numbers), settlement.subscription]
    withdrawn = withdrawal.record_removed(db, now, db.execute(QUERIES.remove_own, asked), "cancelled")
    effects = db.execute(QUERIES.effects.format(is_cancellable=_IS_CANCELLABLE), asked)
    withdrawn += withdrawal.remove_unclaimed(db, now, [number for (number,) in effects], "cancelled")
    enqueue_all(db, now, faults.for_conversation(db, withdrawn))
    # They may have started a process, which the cancellation could not see.
    for (id,) in db.execute(QUERIES.conversations, asked[:1]):
        notices = db.execute(QUERIES.notices, [id])
        own = [each for each in notices if each[0] == settlement.subscription and each[1] in settlement.keys]
        _send_notices(db, now, [each for each in own if not each[2].startswith(CANCELLED_MARK)])


def withdraw_requests(db: DbapiConnection, now: float, settlement: Settlement) -> None:
    """A request that is dead stays, for an operator to see."""
    numbers = [
        number
        for id, text in settlement.abandoned
        for (number,) in db.execute(QUERIES.request, [id, settlement.subscription, text])
    ]
    withdrawal.withdraw_messages(db, now, numbers, "cancelled", with_dead=False)
