"""What the engine logs. Bodies never are; a record's `fields` carry its details for JSON logs."""

import logging
import time
from collections.abc import Sequence

from postroad.core.delivery import Delivery, Outcome

log = logging.getLogger("postroad")

_QUIET_FOR = 10.0
_last_trouble: dict[str, float] = {}


def report_trouble(error: BaseException) -> None:
    """An outage fails every thread many times a second, and is worth one line now and then."""
    now = time.monotonic()
    if now >= _last_trouble.get(type(error).__name__, now - _QUIET_FOR) + _QUIET_FOR:
        _last_trouble[type(error).__name__] = now
        log.warning("%s; trying again", error)


def report_outcomes(name: str, deliveries: Sequence[Delivery], outcomes: Sequence[Outcome]) -> None:
    noteworthy = [outcome for outcome in outcomes if outcome.error is not None]
    ids = {delivery.message: delivery.id for delivery in deliveries} if noteworthy else {}
    for outcome in noteworthy:
        id = ids[outcome.message]
        fields = {"subscription": name, "id": id, "attempts": outcome.attempts, "reason": outcome.reason}
        extra = {"fields": fields | {"error": outcome.error, "traceback": outcome.traceback}}
        brief = (outcome.error or "")[:300]
        if outcome.state == "dead":
            log.error("%s: %s is a dead letter (%s): %s", name, id, outcome.reason, brief, extra=extra)
        elif outcome.state == "waiting":
            log.warning("%s: %s waits: %s", name, id, brief, extra=extra)
        else:
            log.warning("%s: %s failed, attempt %d: %s", name, id, outcome.attempts, brief, extra=extra)
