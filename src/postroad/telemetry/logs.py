"""What workers and supervisors log. Bodies are never logged. A record's `fields` are for JSON logs."""

import logging
import time
from collections.abc import Sequence

from postroad.core.messages.delivery import Delivery, Transition

log = logging.getLogger("postroad")

_QUIET_FOR = 10.0  # seconds between lines about one kind of error
_last_reported: dict[str, float] = {}


def report_transient_error(error: BaseException) -> None:
    """An outage fails every thread many times a second, and is worth one line now and then."""
    now = time.monotonic()
    if now >= _last_reported.get(type(error).__name__, now - _QUIET_FOR) + _QUIET_FOR:
        _last_reported[type(error).__name__] = now
        log.warning("%s; trying again", error)


def log_failures(name: str, deliveries: Sequence[Delivery], transitions: Sequence[Transition]) -> None:
    noteworthy = [transition for transition in transitions if transition.error is not None]
    ids = {delivery.message: delivery.id for delivery in deliveries} if noteworthy else {}
    for transition in noteworthy:
        id = ids[transition.message]
        fields = {
            "subscription": name,
            "id": id,
            "attempts": transition.attempts,
            "reason": transition.reason,
        }
        extra = {"fields": fields | {"error": transition.error, "traceback": transition.traceback}}
        brief = (transition.error or "")[:300]
        if transition.state == "dead":
            log.error("%s: %s is a dead letter (%s): %s", name, id, transition.reason, brief, extra=extra)
        elif transition.state == "waiting":
            log.warning("%s: %s waits: %s", name, id, brief, extra=extra)
        else:
            log.warning("%s: %s failed, attempt %d: %s", name, id, transition.attempts, brief, extra=extra)
