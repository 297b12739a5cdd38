"""One claim: bring the subscription's queue up to date, then take the messages whose turn it is."""

import math
import sqlite3
from collections import Counter
from itertools import starmap

from postroad.core.messages.delivery import Delivery
from postroad.stores.protocol import ClaimRequest
from postroad.stores.queues import scheduling
from postroad.stores.queues.scheduling import HOT_CHECK_INTERVAL, HOT_WINDOW, LOOKAHEAD, NEW, RATE_BURST
from postroad.stores.sql import DELIVERY_COLUMNS, Queries, json_text
from postroad.stores.sqlite import changes
from postroad.stores.sqlite.selection import Row, Selection, divide_into_batches, hot_keys
from postroad.stores.sqlite.subqueues import Limits, Queue, Subqueue

QUERIES = Queries(__file__)
_DELIVERIES = f"select {DELIVERY_COLUMNS} from ({QUERIES.deliveries}) as claimed order by position, tiebreak"
# Most subscriptions are in no detour. They skip that column, which is the last and defaults to None.
_DELIVERIES_WITHOUT_DETOUR = _DELIVERIES.replace(', claimed."detour"', "")


def claim(db: sqlite3.Connection, now: float, subscription: int, request: ClaimRequest) -> list[Delivery]:
    limits = db.execute(QUERIES.limits, {"subscription": subscription}).fetchone()
    if limits is None:
        return []
    queue, claimed = Queue(db, now, subscription, Limits(*limits)), []
    if changes.adopt(queue) & changes.apply_changes(queue, request.size):
        horizon = changes.fire_timers(queue, request.size)
        if not queue.limits.is_stopped:
            claimed = _Claim(queue, request, horizon).take()
    queue.save()
    query = _DELIVERIES if queue.limits.is_in_detour else _DELIVERIES_WITHOUT_DETOUR
    rows = queue.run(query, messages=json_text(claimed), now=now)
    return list(starmap(Delivery, rows))


class _Claim:
    def __init__(self, queue: Queue, request: ClaimRequest, horizon: float) -> None:
        self._queue = queue
        self._request = request
        self._horizon = horizon
        self._held = 0
        limits, state = queue.limits, queue.state
        self._batches = request.batches
        if limits.concurrency is not None:
            running = queue.run(QUERIES.count_running).fetchone()[0]
            self._batches = min(self._batches, limits.concurrency - running)
        self._wanted = self._batches * request.size
        self._next_run_at = max(state.next_run_at, queue.clock - RATE_BURST)
        if state.rate is not None:
            self._wanted = min(self._wanted, math.floor((queue.clock - self._next_run_at) * state.rate) + 1)
        self._in_use: dict[str, int] = {}  # running batches, by tenant
        if limits.tenant_concurrency is not None:
            self._in_use = dict(queue.run(QUERIES.running_by_tenant))

    def take(self) -> list[int]:
        queue = self._queue
        levels = queue.priority_order() if self._wanted > 0 else []
        for _ in range(scheduling.MAX_PASSES):
            if not levels or self._held >= LOOKAHEAD:
                break
            picked, is_only_subqueue = self._pick(levels[0])
            if not picked:
                del levels[0]
                continue
            selection, held_keys = self._select(picked, is_only_subqueue)
            if selection is None:
                queue.resume(held_keys, self._request.size)
                break
            chosen = selection.fitting(self._wanted)
            rows = [row for _, row in chosen]
            claimed = self._mark(
                divide_into_batches(queue, rows, self._batches, self._request.size, self._in_use), levels[0]
            )
            is_stuck = queue.rotate(picked, max((index + 1 for index, _ in chosen), default=len(picked)))
            queue.resume(held_keys, self._request.size)
            if claimed:
                return claimed
            if is_stuck and not held_keys:
                del levels[0]
        return []

    def _pick(self, priority: int) -> tuple[list[Subqueue], bool]:
        """The subqueues whose turn it is, and whether the subscription has only one."""
        queue = self._queue
        full = [
            each for each, count in self._in_use.items() if count >= (queue.limits.tenant_concurrency or 0)
        ]
        spread = max(self._batches, self._wanted // scheduling.QUANTUM, scheduling.MIN_SUBQUEUES)
        count = min(spread, self._wanted, self._request.max_subqueues)
        rows = queue.run(
            QUERIES.next_subqueues, priority=priority, clock=queue.clock, full=json_text(full), count=count
        )
        return list(starmap(Subqueue, rows)), queue.run(QUERIES.count_subqueues).fetchone()[0] == 1

    def _select(
        self, picked: list[Subqueue], is_only_subqueue: bool
    ) -> tuple[Selection | None, set[str | None]]:
        """While most of what it reads is blocked, hold that and read further. Also returns the held keys."""
        # One subqueue that has little or nothing to give must not shrink the claim.
        quota = math.ceil(self._wanted / max(1, len(picked) - 1))
        hot, held_keys = self._hot_keys(picked), set[str | None]()
        selection = Selection(self._queue, self._request, picked, quota, self._horizon, hot)
        length = max(quota, HOT_WINDOW // len(picked)) if hot else quota
        while True:
            if not selection.read(length, is_fifo=is_only_subqueue and picked[0].origin == NEW and not hot):
                return None, held_keys
            if blocked := selection.blocked:
                self._queue.run(QUERIES.hold, messages=json_text([row[0] for row in blocked]), new=NEW)
                self._held += len(blocked)
                held_keys.update(row[1] for row in blocked)
            if 2 * len(blocked) < length or self._held >= LOOKAHEAD:
                return selection, held_keys
            length = min(4 * length, max(quota, LOOKAHEAD // len(picked)))

    def _hot_keys(self, picked: list[Subqueue]) -> set[str]:
        """Those of one subqueue, which is another one each time."""
        state = self._queue.state
        if state.claims % HOT_CHECK_INTERVAL and not state.has_hot_keys:
            return set()
        new = [each for each in picked if each.origin == NEW]
        hot = hot_keys(self._queue, new[state.claims // HOT_CHECK_INTERVAL % len(new)]) if new else set()
        state.has_hot_keys = bool(hot)
        return hot

    def _mark(self, batches: list[list[Row]], priority: int) -> list[int]:
        if not batches:
            return []
        queue, state, request = self._queue, self._queue.state, self._request
        claimed: list[int] = []
        for token, batch in enumerate(batches, request.token):
            messages = [row[0] for row in batch]
            queue.run(QUERIES.mark, worker=request.worker, token=token, messages=json_text(messages))
            claimed += messages
        state.claims += 1
        priorities = queue.priorities()
        state.aging_since = (state.aging_since or queue.clock) if len(priorities) > 1 else None
        if priority < max(priorities):
            state.aged_priority = priority
        if state.rate is not None:
            state.next_run_at = self._next_run_at + len(claimed) / state.rate
        if queue.limits.tenant_rate:
            queue.spend_tenant_rate(Counter(row[2] for batch in batches for row in batch))
        return claimed
