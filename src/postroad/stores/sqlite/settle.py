"""Records what became of claimed messages, or fails if one claim is no longer the worker's."""

from itertools import groupby
from operator import itemgetter

from postroad.core.errors import ClaimLost
from postroad.core.messages.chunks import chunked
from postroad.core.runs.settlement import Settlement
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.sql import Queries, json_text, transition_parameters
from postroad.stores.sqlite import cancellation, withdrawal
from postroad.stores.sqlite.enqueue import enqueue

QUERIES = Queries(__file__)


def settle(db: DbapiConnection, now: float, settlement: Settlement) -> None:
    subscription, worker = settlement.subscription, settlement.worker
    if cancellation.is_any_cancelled(db, subscription, settlement.guarded_keys):
        raise ClaimLost
    for wanted in settlement.withdrawals:
        if not set(cancellation.cancel(db, now, wanted)).issuperset(wanted.messages):
            raise ClaimLost
    for chunk in chunked(settlement.outgoing):
        enqueue(db, now, chunk)

    cancelled: list[int] = []
    for claim, pairs in groupby(
        zip(settlement.finished_claims, settlement.finished, strict=True), itemgetter(0)
    ):
        cancelled += _finish(db, settlement, claim, [message for _, message in pairs])

    for transition in settlement.transitions:
        values = transition_parameters(transition) | {
            "subscription": subscription,
            "worker": worker,
            "now": now,
        }
        if not (kept := db.execute(QUERIES.keep, values)):
            raise ClaimLost
        if kept[0][0]:
            cancelled.append(transition.message)
        if transition.error is not None:
            db.execute(QUERIES.record_failure, values)

    if settlement.has_effects:
        _apply_effects(db, now, settlement)
    if cancelled:
        cancellation.withdraw_effects(db, now, settlement, cancelled)
    woken = [
        row for wait in settlement.wakes for row in db.execute(QUERIES.wake, [subscription, wait.encode()])
    ]
    requeued = [each.message for each in settlement.transitions] + [message for message, _ in woken]
    keys = settlement.keys.union(key for _, key in woken)
    lists = [json_text(each) if each else None for each in (requeued, keys, settlement.handled_types)]
    db.execute(QUERIES.record_change, [subscription, *lists, json_text(settlement.statistics)])


def _finish(db: DbapiConnection, settlement: Settlement, claim: int, messages: list[int]) -> list[int]:
    """Delete the deliveries, and return those whose conversation was cancelled while they ran."""

    def delete(is_cancelled: bool) -> int:
        db.execute(QUERIES.finish, [settlement.subscription, settlement.worker, claim, listed, is_cancelled])
        return int(db.execute(QUERIES.changes)[0][0])

    listed = json_text(messages)
    if not (left := len(messages) - delete(is_cancelled=False)):
        return []
    cancelled = [number for (number,) in db.execute(QUERIES.marked, [settlement.subscription, listed])]
    if delete(is_cancelled=True) < left:
        raise ClaimLost
    return cancelled


def _apply_effects(db: DbapiConnection, now: float, settlement: Settlement) -> None:
    subscription = settlement.subscription
    cleared, writes = settlement.net_writes()
    db.execute_many(QUERIES.clear_state, ((subscription, key) for key in cleared))
    db.execute_many(QUERIES.delete_state, ((subscription, w.key, w.part) for w in writes if w.value is None))
    db.execute_many(
        QUERIES.write_state,
        (
            (subscription, w.key, w.part, w.value, w.label, now, now, w.keep, w.correlation_id)
            for w in writes
            if w.value is not None
        ),
    )
    db.execute_many(QUERIES.record_cancelled, ((now, subscription, timer) for timer in settlement.cancelled))
    db.execute_many(QUERIES.cancel, ((subscription, timer) for timer in settlement.cancelled))
    if settlement.abandoned:
        cancellation.withdraw_requests(db, now, settlement)
    resolved = [each for each in settlement.resolved if db.execute(QUERIES.resolve, [each, subscription])]
    ended = dict.fromkeys(resolved, "filtered") | settlement.outcomes
    outcomes = ((number, subscription, now, outcome, False) for number, outcome in ended.items())
    db.execute_many(withdrawal.QUERIES.record_outcome, outcomes)
