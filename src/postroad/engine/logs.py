"""What the engine logs. Bodies never are; a record's `fields` carry its details for JSON logs."""

import logging
import time
from typing import TYPE_CHECKING

from postroad.core.settlement import Settlement

if TYPE_CHECKING:
    from postroad.engine.batch import Batch

log = logging.getLogger("postroad")

_QUIET_FOR = 10.0
_last_trouble: dict[str, float] = {}


def report_trouble(error: BaseException) -> None:
    """An outage fails every thread many times a second, and is worth one line now and then."""
    now = time.monotonic()
    if now >= _last_trouble.get(type(error).__name__, now - _QUIET_FOR) + _QUIET_FOR:
        _last_trouble[type(error).__name__] = now
        log.warning("%s; trying again", error)


def report_settled(batch: "Batch", settlement: Settlement) -> None:
    if settlement.outgoing:
        batch.runtime.has_sent.set()
        if batch.flow.sent_to is not None:
            batch.flow.sent_to.update({(sent.channel, sent.kind) for sent in settlement.outgoing})
    noteworthy = [outcome for outcome in settlement.outcomes if outcome.error is not None]
    ids = {delivery.message: delivery.id for delivery in batch.deliveries} if noteworthy else {}
    for outcome in noteworthy:
        name, id = batch.flow.subscription.name, ids[outcome.message]
        fields = {"subscription": name, "id": id, "attempts": outcome.attempts, "reason": outcome.reason}
        extra = {"fields": fields | {"error": outcome.error, "traceback": outcome.traceback}}
        brief = (outcome.error or "")[:300]
        if outcome.state == "dead":
            log.error("%s: %s is a dead letter (%s): %s", name, id, outcome.reason, brief, extra=extra)
        elif outcome.state == "waiting":
            log.warning("%s: %s waits: %s", name, id, brief, extra=extra)
        else:
            log.warning("%s: %s failed, attempt %d: %s", name, id, outcome.attempts, brief, extra=extra)
