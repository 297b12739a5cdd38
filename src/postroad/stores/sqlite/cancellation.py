"""Cancels messages and whole conversations. A running message is only marked, until it settles."""

from collections.abc import Iterable

import msgspec

from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.settlement import StateWrite, Withdrawal
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.sql import Queries, json_text
from postroad.stores.sqlite import withdrawal
from postroad.stores.sqlite.enqueue import enqueue

QUERIES = Queries(__file__)

# Compensations must run, and a pattern ends its own timers.
_IS_CANCELLABLE = """m.type <> 'postroad.timer' and (m.headers like '%"postroadcleanup":%') is not true"""


def preview(db: DbapiConnection, now: float, wanted: Withdrawal) -> list[int]:
    if wanted.correlation_id is None:
        return withdrawal.withdrawable(db, now, wanted.messages)
    return list({number for number, is_claimed in _unfinished(db, wanted.correlation_id) if not is_claimed})


def cancel(db: DbapiConnection, now: float, wanted: Withdrawal) -> list[int]:
    if wanted.correlation_id is None:
        return withdrawal.withdraw_messages(db, now, wanted.messages, "cancelled")
    numbers = {number for number, _ in _unfinished(db, wanted.correlation_id)}
    db.execute(QUERIES.mark_running, [json_text(numbers.difference(wanted.spared))])
    withdrawn = withdrawal.remove_unclaimed(db, now, list(numbers), "cancelled")
    _send(db, now, (notice for (notice,) in db.execute(QUERIES.notices, [wanted.correlation_id])))
    return withdrawn


def _unfinished(db: DbapiConnection, correlation_id: str) -> list[tuple[int, bool]]:
    return list(db.execute(QUERIES.unfinished.format(is_cancellable=_IS_CANCELLABLE), [correlation_id]))


def _send(db: DbapiConnection, now: float, notices: Iterable[bytes]) -> None:
    if messages := [msgspec.json.decode(each, type=Outgoing) for each in notices]:
        enqueue(db, now, messages)


def withdraw_effects(
    db: DbapiConnection, now: float, subscription: int, numbers: list[int], writes: list[StateWrite]
) -> None:
    """For settled messages whose conversation was cancelled while they ran."""
    listed = json_text(numbers)
    withdrawal.record_removed(db, now, db.execute(QUERIES.remove_own, [listed, subscription]), "cancelled")
    effects = db.execute(QUERIES.effects.format(is_cancellable=_IS_CANCELLABLE), [listed])
    withdrawal.remove_unclaimed(db, now, [number for (number,) in effects], "cancelled")
    # They may have started a process, which the cancellation could not see.
    conversations = {id for (id,) in db.execute(QUERIES.conversations, [listed])}
    _send(db, now, (each.value for each in writes if each.value and each.correlation_id in conversations))


def withdraw_own(db: DbapiConnection, now: float, subscription: int, ids: list[str]) -> None:
    """Drop a pattern's own timers and requests. A request that is dead stays, for an operator to see."""
    own = db.execute(QUERIES.sent_by, [json_text(ids), subscription])
    db.execute_many(QUERIES.remove_timer, ((number, subscription) for number, is_timer in own if is_timer))
    if requests := [number for number, is_timer in own if not is_timer]:
        withdrawal.withdraw_messages(db, now, requests, "cancelled", with_dead=False)
