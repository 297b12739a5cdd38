"""What workers and supervisors log. Bodies are never logged."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.sensitive import mask_for_log
from postroad.core.runs.unit_of_work import current_work
from postroad.telemetry.masked_errors import masked_error

log = logging.getLogger("postroad")

# Our attributes of a log record begin with this, because `extra=` raises an error for a name that is taken.
FIELD_PREFIX = "postroad_"

_QUIET_FOR = 10.0  # seconds between lines about one kind of error
_last_reported: dict[str, float] = {}


def report_transient_error(error: BaseException) -> None:
    """An outage fails every thread many times a second, and is worth one line now and then."""
    now = time.monotonic()
    if now >= _last_reported.get(type(error).__name__, now - _QUIET_FOR) + _QUIET_FOR:
        _last_reported[type(error).__name__] = now
        log.warning("%s; trying again", error)


def fields(**values: object) -> dict[str, object]:
    """A log call's `extra=`."""
    return {FIELD_PREFIX + name: value for name, value in values.items()}


def _mask_error(record: logging.LogRecord, is_sensitive: bool = False) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if error is not None and (masked := masked_error(error, is_sensitive)) is not error:
        record.exc_info = type(masked), masked, masked.__traceback__
    return True


def _hide_errors(record: logging.LogRecord) -> None:
    """For a record of a sensitive run, as from `log.exception(...)` or `log.warning("%s", error)`."""

    def hidden(value: object) -> object:
        return masked_error(value, is_sensitive=True) if isinstance(value, BaseException) else value

    _mask_error(record, is_sensitive=True)
    record.msg = hidden(record.msg)
    if isinstance(record.args, tuple):
        record.args = tuple(map(hidden, record.args))


def masked_text(text: str) -> str:
    """Mask the sensitive values of the running message, and any that follow a sensitive field's name."""
    work = current_work.get()
    outside = current_work.set(None)  # A codec may log while it decodes the message.
    try:
        return text and mask_for_log(text, *([*work.deliveries, *work.earlier_messages] if work else ()))
    finally:
        current_work.reset(outside)


def _mask_text(record: logging.LogRecord) -> None:
    """A dict stays whole, as structlog's formatter needs it."""
    if isinstance(record.msg, dict):
        return
    with suppress(TypeError, ValueError, KeyError):  # Logging itself reports arguments that do not fit.
        if (masked := masked_text(text := record.getMessage())) != text:
            record.msg, record.args = masked, ()


log.addFilter(_mask_error)


def enable_logger() -> None:
    """By default `dictConfig` disables every logger that exists already, which would hide failures."""
    log.disabled = False


@cache
def label_records_of_runs() -> None:
    """Give whatever is logged during a run, by any logger, its subscription and its message's id.

    A sensitive run's errors and values are hidden here, before any handler or tracker gets them.
    """
    create = logging.getLogRecordFactory()

    def create_labelled(*arguments: Any, **named: Any) -> logging.LogRecord:
        record = create(*arguments, **named)
        if (work := current_work.get()) and record.name != log.name:
            id = None if work.members and len(work.members) > 1 else work.delivery.id
            vars(record).update(fields(subscription=work.scope.options.name, id=id))
            if work.is_sensitive:
                _hide_errors(record)
                _mask_text(record)
        return record

    logging.setLogRecordFactory(create_labelled)


def log_failures(
    name: str,
    deliveries: Sequence[Delivery],
    transitions: Sequence[Transition],
    errors: Mapping[int, BaseException],
) -> None:
    """`errors` are by message, and already masked."""
    noteworthy = [transition for transition in transitions if transition.error is not None]
    ids = {delivery.message: delivery.id for delivery in deliveries} if noteworthy else {}
    for transition in noteworthy:
        id, attempts, reason = ids[transition.message], transition.attempts, transition.reason
        details: dict[str, Any] = {
            "exc_info": errors.get(transition.message),
            "extra": fields(
                subscription=name, id=id, attempts=attempts, reason=reason, error=transition.error
            ),
        }
        brief = (transition.error or "")[:300]
        if transition.state == "dead":
            log.error("%s: %s is a dead letter (%s): %s", name, id, reason, brief, **details)
        elif transition.state == "waiting":
            log.warning("%s: %s waits: %s", name, id, brief, **details)
        else:
            log.warning("%s: %s failed, attempt %d: %s", name, id, attempts, brief, **details)
