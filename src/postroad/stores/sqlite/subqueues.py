"""A subscription's queue during one claim: its state, its subqueues, and the keys that come back to them."""

import math
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from postroad.stores.queues.scheduling import (
    AGING_INTERVAL,
    AGING_SECONDS,
    INDEXING_STEP,
    NEW,
    RATE_BURST,
    RESUMED,
)
from postroad.stores.sql import Queries, json_text
from postroad.stores.sqlite import enqueue

QUERIES = Queries(__file__)


class Subqueue(NamedTuple):
    priority: int
    origin: int
    tenant: str


class Limits(NamedTuple):
    concurrency: int | None
    rate: float | None
    tenant_concurrency: int | None
    tenant_rate: float | None
    is_stopped: bool  # paused, or waiting for a backlog job
    is_in_detour: bool  # as the detoured subscription, or as the filter


class State(msgspec.Struct):
    """A row of `queue_state`. The PostgreSQL migration explains the columns."""

    subscription: int
    claims: int = 0
    written_at: float = 0.0
    skew: float = 0.0
    rate: float | None = None
    next_run_at: float = 0.0
    ready_at: float | None = None
    aging_since: float | None = None
    aged_priority: int | None = None
    has_hot_keys: bool = False
    last_placed: int = 0
    tenant_rate: float | None = None
    indexed_upto: int = 0


class Queue:
    def __init__(self, db: sqlite3.Connection, now: float, subscription: int, limits: Limits) -> None:
        self.db = db
        self.now = now
        self.id = subscription
        self.limits = limits
        self.state = state = State(*(self.run(QUERIES.state).fetchone() or [subscription]))
        self._changes_before = db.total_changes
        self._is_outdated = now < state.written_at or (limits.rate, limits.tenant_rate) != (
            state.rate,
            state.tenant_rate,
        )
        state.skew += max(0.0, state.written_at - now)
        state.written_at = now
        self.clock = now + state.skew  # never steps back
        # A new rate ends any delay that the previous one imposed.
        if limits.rate != state.rate:
            state.rate, state.next_run_at = limits.rate, 0.0
        if limits.tenant_rate != state.tenant_rate:
            state.tenant_rate = limits.tenant_rate
            self.run(QUERIES.forget_tenant_rates)
            self.run(QUERIES.wake_tenants, clock=self.clock)

    def run(self, query: str, /, **parameters: Any) -> sqlite3.Cursor:
        return self.db.execute(query, {"subscription": self.id, **parameters})

    def run_many(self, query: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self.db.executemany(query, ({"subscription": self.id, **row} for row in rows))

    def take_numbers(self, count: int) -> range:
        [(last,)] = self.db.execute(enqueue.QUERIES.take_numbers, [count])
        return range(last - count + 1, last + 1)

    def save(self) -> None:
        if self._is_outdated or self.db.total_changes > self._changes_before:
            state, priorities = self.state, self.priorities()
            state.ready_at = min(priorities.values(), default=None)
            state.aging_since = state.aging_since if priorities else None
            self.db.execute(QUERIES.save_state, msgspec.structs.astuple(state))

    def priorities(self) -> dict[int, float]:
        """Those that have subqueues, highest first, each with the time from which one may be served."""
        found: dict[int, float] = {}
        while row := self.run(QUERIES.next_priority, below=min(found, default=2**15)).fetchone():
            found[row[0]] = row[1]
        return found

    def priority_order(self) -> list[int]:
        """The priorities in the order in which this claim tries them."""
        state, order = self.state, list(self.priorities())
        has_aged = state.aging_since is not None and state.aging_since < self.clock - AGING_SECONDS
        if has_aged and state.claims % AGING_INTERVAL == 0:
            last = math.inf if state.aged_priority is None else state.aged_priority
            return sorted(order, key=lambda each: (each == order[0], each >= last))
        return order

    def activate(self, firsts: Iterable[tuple[int, Subqueue]]) -> None:
        """Make sure that these subqueues exist. Each comes with the turn of a message in it."""
        if subqueues := dict.fromkeys(each for _, each in sorted(firsts)):
            turns = self.take_numbers(len(subqueues))
            rows = ((self.id, *each, self.clock, turn) for each, turn in zip(subqueues, turns, strict=True))
            self.db.executemany(QUERIES.activate, rows)

    def requeue(self, messages: Collection[int]) -> None:
        """Take account of messages that may have become ready in any other way than by being sent."""
        if messages:
            self.run(QUERIES.index_messages, messages=json_text(messages))
            rows = self.run(QUERIES.subqueues_of, messages=json_text(messages))
            self.activate([(turn, Subqueue(*rest)) for turn, *rest in rows])

    def index_by_key(self, needed: int) -> bool:
        """Index the messages up to a position, or take a step towards that. Returns whether it is done.

        A message with no tenant or priority is sent without an entry in the index by key, since that costs as
        much as the rest of its delivery, and a queue with one subqueue does not need it.
        """
        state = self.state
        if needed > state.indexed_upto:
            between = {"after": state.indexed_upto, "upto": needed}
            if end_of_step := self.run(QUERIES.nth_ready, **between, nth=INDEXING_STEP).fetchone():
                between["upto"] = end_of_step[0]
            self.run(QUERIES.index_between, **between)
            state.indexed_upto, self._is_outdated = between["upto"], True
        return needed <= state.indexed_upto

    def resume(self, keys: Collection[str | None], size: int) -> None:
        """Give each of these keys that is free, and has held messages, a turn at the end of a subqueue.

        Its first message stands for it there, and takes the priority of its most urgent one.
        """
        if not keys or not self.run(QUERIES.any_held).fetchone():
            return
        resumed = []
        for key, message, priority, is_waiting_its_turn, urgency, urgent_position in self.run(
            QUERIES.resumable, keys=json_text(keys), new=NEW
        ).fetchall():
            if urgency > priority:
                self.run(QUERIES.lift, key=key, priority=urgency, upto=urgent_position, size=size, new=NEW)
            if urgency > priority or not is_waiting_its_turn:
                resumed.append(message)
        if resumed:
            numbered = zip(resumed, self.take_numbers(len(resumed)), strict=True)
            self.db.executemany(QUERIES.resume, ((RESUMED, turn, each, self.id) for each, turn in numbered))
            self.requeue(resumed)

    def tenant_next_run_at(self, tenant: str) -> float:
        row = self.run(QUERIES.tenant_next_run_at, tenant=tenant).fetchone()
        return float(max(row[0] if row else 0.0, self.clock - RATE_BURST))

    def spend_tenant_rate(self, counts: Mapping[str, int]) -> None:
        """A negative count is a refund."""
        if rate := self.limits.tenant_rate:
            for tenant, count in counts.items():
                next_run_at = self.tenant_next_run_at(tenant) + count / rate
                self.run(QUERIES.set_tenant_next_run_at, tenant=tenant, next_run_at=next_run_at)
                self.run(
                    QUERIES.sleep_until,
                    tenant=tenant,
                    ready_at=max(next_run_at, self.clock),
                    clock=self.clock,
                )

    def rotate(self, picked: list[Subqueue], served: int) -> bool:
        """Send the first `served` to the end of the rotation, and remove those that are empty.

        Returns whether all of them could be served again at once.
        """
        places = [(self.id, *each) for each in picked]
        is_unchanged = not self.db.executemany(QUERIES.remove_if_empty, places).rowcount
        moved = []
        for place, turn in zip(places[:served], self.take_numbers(served), strict=True):
            ready_at = (
                max(self.clock, self.tenant_next_run_at(place[-1])) if self.limits.tenant_rate else self.clock
            )
            is_unchanged &= ready_at == self.clock
            moved.append((ready_at, turn, *place))
        self.db.executemany(QUERIES.rotate, moved)
        return is_unchanged
