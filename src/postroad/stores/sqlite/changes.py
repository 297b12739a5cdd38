"""What a claim does first: it acts on the changes that commits have recorded, and on due timers."""

import math
from typing import Any

import msgspec

from postroad.core.runs.settlement import Statistics
from postroad.stores.queues.scheduling import ADOPTION_STEP, CHANGES_STEP, NEW, RECHECK, RESUMED, TIMERS_STEP
from postroad.stores.sql import Queries
from postroad.stores.sqlite.subqueues import Queue, Subqueue

QUERIES = Queries(__file__)


def adopt(queue: Queue) -> bool:
    """Take commands that were sent before this subscription existed. Returns whether none is left."""
    rows = queue.run(QUERIES.unadopted, step=ADOPTION_STEP).fetchall()
    queue.run_many(QUERIES.adopt, ({"message": message, "rekeys": rekeys} for message, rekeys in rows))
    queue.requeue([message for message, _ in rows])
    return len(rows) < ADOPTION_STEP


def apply_changes(queue: Queue, size: int) -> bool:
    """Returns whether none is left."""
    sent: list[tuple[int, Subqueue]] = []
    requeued: list[int] = []
    freed: set[str | None] = set()
    total = Statistics()
    changes = queue.run(QUERIES.take_changes, step=CHANGES_STEP).fetchall()
    for subqueues, messages, keys, handled_types, statistics in changes:
        sent += [(first, Subqueue(priority, NEW, tenant)) for priority, tenant, first in _listed(subqueues)]
        requeued += _listed(messages)
        freed.update(_listed(keys))
        if handled_types and queue.run(QUERIES.anyone_waits, types=handled_types).fetchone():
            woken = queue.run(QUERIES.wake, types=handled_types, keys=keys).fetchall()
            queue.db.executemany(QUERIES.record_change, woken)
        if statistics:
            total.add(msgspec.json.decode(statistics, type=Statistics))
    queue.state.indexed_upto = min([queue.state.indexed_upto, *(first - 1 for first, _ in sent)])
    queue.activate(sent)
    queue.requeue(requeued)
    queue.resume(freed, size)
    if total != Statistics():
        _count(queue, total)
    return len(changes) < CHANGES_STEP


def _listed(text: str | None) -> list[Any]:
    return msgspec.json.decode(text, type=list) if text else []


def _count(queue: Queue, statistics: Statistics) -> None:
    minute, second = divmod(queue.now // 2 * 2, 60)
    queue.run(QUERIES.add_statistics, minute=minute, second=second, **msgspec.structs.asdict(statistics))
    if queue.state.rate:
        queue.state.next_run_at -= sum(statistics.unspent_by_tenant.values()) / queue.state.rate
    queue.spend_tenant_rate({tenant: -count for tenant, count in statistics.unspent_by_tenant.items()})


def fire_timers(queue: Queue, size: int) -> float:
    """Make ready what has come due, and return the last position that may be claimed.

    A delayed message takes the place of one that was sent at its due time, so nothing past that place may be
    claimed while more are due.
    """
    due = queue.run(QUERIES.due, now=queue.now, step=TIMERS_STEP + 1).fetchall()
    if not due:
        return math.inf
    due, left = due[:TIMERS_STEP], due[TIMERS_STEP:]
    state, placed_at, freed, rows = queue.state, -math.inf, set(), []
    for (due_at, message, is_delayed, position, tiebreak, key, wait), number in zip(
        due, queue.take_numbers(len(due)), strict=True
    ):
        if is_delayed:
            if due_at > placed_at:
                placed_at, state.last_placed = due_at, _position_at(queue, due_at)
            position = max(position, state.last_placed)
            rows.append((position, number, position, NEW, message, queue.id))
        else:
            freed.add(key)
            rows.append((position, tiebreak, number, RECHECK if wait else RESUMED, message, queue.id))
    queue.db.executemany(QUERIES.fire, rows)
    queue.requeue([message for _, message, *_ in due])
    queue.resume(freed, size)
    return _position_at(queue, left[0][0]) if left else math.inf


def _position_at(queue: Queue, due_at: float) -> int:
    """The number of the last message that was accepted before a time, or of the last timer's place."""
    low, [(high,)] = queue.state.last_placed, queue.run(QUERIES.last_message)
    while low < high:
        middle = (low + high) // 2
        [(number, accepted_at)] = queue.run(QUERIES.next_message, after=middle)
        low, high = (number, high) if accepted_at < due_at else (low, middle)
    return low
