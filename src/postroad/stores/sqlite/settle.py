"""Records what became of claimed messages, or fails if one claim is no longer the worker's."""

from itertools import groupby
from operator import itemgetter

from postroad.core.errors import ClaimLost
from postroad.core.messages.chunks import chunked
from postroad.core.runs.settlement import Settlement
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.sql import Queries, json_text, transition_parameters
from postroad.stores.sqlite.enqueue import enqueue

QUERIES = Queries(__file__)


def settle(db: DbapiConnection, now: float, settlement: Settlement) -> None:
    subscription, worker = settlement.subscription, settlement.worker
    for chunk in chunked(settlement.outgoing):
        enqueue(db, now, chunk)

    for claim, pairs in groupby(
        zip(settlement.finished_claims, settlement.finished, strict=True), itemgetter(0)
    ):
        messages = [message for _, message in pairs]
        db.execute(QUERIES.finish, [subscription, worker, claim, json_text(messages)])
        if db.execute(QUERIES.changes)[0][0] < len(messages):
            raise ClaimLost

    for transition in settlement.transitions:
        values = transition_parameters(transition) | {
            "subscription": subscription,
            "worker": worker,
            "now": now,
        }
        if not db.execute(QUERIES.keep, values):
            raise ClaimLost
        if transition.error is not None:
            db.execute(QUERIES.record_failure, values)

    if settlement.writes or settlement.cancelled:
        _apply_effects(db, now, settlement)
    woken = [
        row for wait in settlement.wakes for row in db.execute(QUERIES.wake, [subscription, wait.encode()])
    ]
    requeued = [each.message for each in settlement.transitions] + [message for message, _ in woken]
    keys = settlement.keys.union(key for _, key in woken)
    lists = [json_text(each) if each else None for each in (requeued, keys, settlement.handled_types)]
    db.execute(QUERIES.record_change, [subscription, *lists, json_text(settlement.statistics)])


def _apply_effects(db: DbapiConnection, now: float, settlement: Settlement) -> None:
    subscription = settlement.subscription
    cleared, writes = settlement.net_writes()
    db.execute_many(QUERIES.clear_state, ((subscription, key) for key in cleared))
    db.execute_many(QUERIES.delete_state, ((subscription, w.key, w.part) for w in writes if w.value is None))
    db.execute_many(
        QUERIES.write_state,
        ((subscription, w.key, w.part, w.value, w.label, now, w.keep) for w in writes if w.value is not None),
    )
    db.execute_many(QUERIES.cancel, ((subscription, timer) for timer in settlement.cancelled))
