"""Says what a waiting message awaits and until when, and finds waiting messages by key."""

from datetime import datetime
from itertools import islice

import msgspec

from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.waits import LONGEST_DEPLOY, DeployWait, HandlerWait, PatternWait
from postroad.operations.directory import Directory
from postroad.operations.timestamps import to_optional_datetime
from postroad.operations.wording import listed
from postroad.patterns.composed_message_processor import FIRST_PART
from postroad.patterns.debounce import QUIET, STANDBY
from postroad.patterns.instances import INSTANCE
from postroad.patterns.open_state import GapState
from postroad.patterns.resequencer import GAP, TURN
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.queues import StoredDelivery

_PATTERN_WAITS = {
    INSTANCE: "the message that starts {key}",
    CANCEL_NOTICE: "the cancellation of {key} to take effect",
    FIRST_PART: "the first part of its split",
    QUIET: "the quiet period of {key} to end",
    STANDBY: "a later message of {key} to run in its place",
}


def describe_wait(reader: AdminReader, delivery: StoredDelivery) -> tuple[str | None, datetime | None]:
    """What the message waits for, and the deadline if it has one. A lack of a handler is not named."""
    wait, until = delivery.wait, delivery.wait_until
    awaits = None if wait is None or isinstance(wait, HandlerWait) else str(wait)
    if delivery.state != "waiting":
        return awaits, None
    if isinstance(wait, HandlerWait):
        return awaits, None  # It can expire only once a handler has claimed it.
    if isinstance(wait, DeployWait):
        until = (delivery.waiting_since or 0) + LONGEST_DEPLOY
    elif isinstance(wait, PatternWait) and wait.name.startswith(TURN):
        awaits, until = _turn(reader, wait)
    elif isinstance(wait, PatternWait) and wait.name in _PATTERN_WAITS:
        awaits, until = _PATTERN_WAITS[wait.name].format(key=wait.key), until or delivery.due_at
    return awaits, to_optional_datetime(min(filter(None, [until, delivery.expires_at]), default=None))


def _turn(reader: AdminReader, wait: PatternWait) -> tuple[str, float | None]:
    """An early message has no timeout of its own. Its gap has one."""
    own = int(wait.name.removeprefix(TURN))
    if gap := _gap(reader, wait.subscription, wait.key):
        missing = [number for number in gap.missing() if number < own]
        return f"its turn: {why_blocked(gap, missing)}", None if gap.overdue else gap.deadline
    return "its turn", None


def why_blocked(gap: GapState, missing: list[int]) -> str:
    if not missing:
        return f"number {gap.next} is not handled yet"
    return f"numbers {listed(missing)} are missing" if missing[1:] else f"number {missing[0]} is missing"


def _gap(reader: AdminReader, subscription: int, key: str) -> GapState | None:
    value = reader.pattern_state.named_parts(subscription, key, [GAP]).get(GAP)
    return msgspec.json.decode(value, type=GapState) if value else None


def waiting_under(reader: AdminReader, directory: Directory, key: str, limit: int) -> list[int]:
    """The messages that wait under this key without blocking it, and those that await a message with it."""
    parked: list[PatternWait] = []
    for each in directory:
        names = list(_PATTERN_WAITS)
        if each.declaration.pattern == "resequencer" and (gap := _gap(reader, each.id, key)):
            numbers = (number for run in gap.runs for number in range(run.first, run.last + 1))
            names += [f"{TURN}{number}" for number in islice(numbers, limit)]
        parked += [PatternWait(each.id, name, key) for name in names]
    return reader.queues.waiting_under(key, parked, limit)
