"""Random histories, compared with a simple model: nothing is reordered, doubled or stranded."""

import math
import os
import random
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad.core.errors import ClaimLost
from postroad.core.messages.outgoing import prepare
from postroad.worker import failure_policy
from tests.stores.rig import RETRY_DELAY, Job, Rig
from tests.support.database import connect, is_sqlite
from tests.support.records import unfinished

KEYS = ["a", "a", "b", "c", "d", "e", None]
PARTS = ["p", "q"]
WORKERS = [1, 2, 3]
SEEDS = range(1, 1 + int(os.environ.get("POSTROAD_TEST_SEEDS", 4)))
TENANT_CONCURRENCY = 2


@dataclass(eq=False)
class Entry:
    number: int
    key: str | None
    tenant: str | None
    priority: int
    due: float = 0.0  # the message must not be claimed before this time
    surely_due: float = 0.0  # the message must be claimable from this time on
    awaits: str | None = None
    recheck_after: float = 0.0
    is_running: bool = False


class History:
    def __init__(self, harness, seed, has_limits):
        self.harness = harness
        self.random = random.Random(seed)
        self.has_limits = has_limits
        self.keys = [key and f"{key}{seed}" for key in KEYS]
        self.tenants = [None, "x", "y"] if seed % 2 or has_limits else [None]
        self.priorities = [0, 0, 0, 5, 9, -3] if seed % 4 in (1, 2) else [0]
        self.next_number = seed * 100_000
        self.queue = []
        self.delayed = []
        self.batches = []  # each with its worker
        self.stopped = {}  # by claim, the keys whose further messages go back to the queue
        self.lost_batches = []
        self.dead = {}  # deliveries, by number
        self.skipped = set()
        self.open_send = None

    def _new_messages(self, count, keys, delay=None):
        choose = self.random.choice
        entries = [
            Entry(self.next_number + n, choose(keys), choose(self.tenants), choose(self.priorities))
            for n in range(count)
        ]
        self.next_number += count
        options = [{"tenant": each.tenant, "priority": each.priority, "delay": delay} for each in entries]
        return entries, [
            prepare(Job(each.key, each.number), "test", its)
            for each, its in zip(entries, options, strict=True)
        ]

    def send(self, count=None, keys=None):
        delay = self.random.choice([None, None, None, 5, 20])
        entries, messages = self._new_messages(count or self.random.randint(1, 6), keys or self.keys, delay)
        self.harness.store.append([messages])
        if delay:
            self.delayed += [(self.harness.now + delay, each.number, each) for each in entries]
        else:
            self.queue += entries

    def send_burst(self):
        self.send(70, self.keys[:3])

    def send_slowly(self):
        """Begin or commit a send that others overtake. It has its own key, as overlaps have no order."""
        if self.open_send:
            tx, entries = self.open_send
            with closing(tx):
                tx.commit()
            self.queue, self.open_send = self.queue + entries, None
        elif not is_sqlite(self.harness.url):
            tx, key = connect(self.harness.url), f"slow{self.next_number}"
            entries, _ = self._new_messages(3, [key])
            for each in entries:
                self.harness.bus.send(
                    Job(key, each.number), tx=tx, tenant=each.tenant, priority=each.priority
                )
            self.open_send = tx, entries

    def claim(self, looks_ahead=None):
        worker, most_batches, size = (
            self.random.choice(each) for each in (WORKERS, [1, 1, 2, 5], [1, 2, 3, 50])
        )
        looks_ahead = looks_ahead or self.random.random() < 0.8
        batches = {}
        for delivery in self.harness.claim(size, most_batches, worker, looks_ahead=looks_ahead):
            batches.setdefault(delivery.claim, []).append(delivery)
        assert len(batches) <= most_batches
        for batch in batches.values():
            taken = []
            for entry in map(self._entry, batch):
                assert not entry.is_running and entry.due <= self.harness.now
                if entry.key is not None:
                    assert entry is next(e for e in self.queue if e.key == entry.key and e not in taken)
                taken.append(entry)
            for entry in taken:
                entry.is_running = True
            self.batches.append((worker, batch))
        assert not self.has_limits or max(self._in_use().values(), default=0) <= TENANT_CONCURRENCY
        return bool(batches)

    def _in_use(self):
        return Counter(tenant for _, batch in self.batches for tenant in {each.tenant for each in batch})

    def _entry(self, delivery):
        [entry] = [each for each in self.queue if each.number == int(delivery.id)]
        return entry

    def settle(self, failure_rate=0.3):
        if not self.batches:
            return
        worker, batch = self.batches.pop(self.random.randrange(len(self.batches)))
        finished, kept, stopped = [], [], self.stopped.setdefault(batch[0].claim, set())
        for index, delivery in enumerate(batch):
            if index and self.random.random() < 0.1:  # as when each has its own transaction
                self.batches.append((worker, batch[index:]))
                break
            entry = self._entry(delivery)
            entry.is_running, entry.awaits = False, None
            if delivery.key in stopped:
                outcome = failure_policy.released(delivery)
            elif self.random.random() < failure_rate:
                outcome = self._unfinished_outcome(delivery, entry)
            else:
                finished.append(delivery)
                self.queue.remove(entry)
                continue
            kept.append((delivery, outcome))
            if delivery.key and (outcome.holds or outcome.state == "ready"):
                stopped.add(delivery.key)
        self.harness.store.commit([self.harness.settlement(finished, kept)])

    def _unfinished_outcome(self, delivery, entry):
        harness = self.harness
        [kind] = self.random.choices(["fail", "release", "wait", "skip", "dead"], [10, 10, 10, 4, 2])
        if kind == "fail":
            entry.due = entry.surely_due = harness.now + RETRY_DELAY
            return harness.failed(delivery)
        if kind == "wait":
            entry.awaits = self.random.choice(PARTS)
            outcome = harness.waiting(delivery, entry.awaits)
            entry.surely_due = harness.now + max(outcome.delay, outcome.recheck_after)
            entry.recheck_after = harness.now + outcome.recheck_after
            return outcome
        if kind == "release":
            return failure_policy.released(delivery)
        entry.due = entry.surely_due = math.inf
        if kind == "skip":
            self.queue.remove(entry)
            self.skipped.add(entry.number)
        else:
            self.dead[entry.number] = delivery
        return harness.dead(delivery, holds=kind == "dead")

    def fix_dead_letter(self):
        if not self.dead:
            return
        delivery = self.dead.pop(self.random.choice(list(self.dead)))
        entry, is_retried = self._entry(delivery), self.random.random() < 0.5
        self.harness.fix("retry" if is_retried else "discard", delivery)
        entry.due = entry.surely_due = 0.0
        if not is_retried:
            self.queue.remove(entry)

    def cancel(self):
        delayed = [each for _, _, each in self.delayed]
        if not (entries := self.queue + delayed):
            return
        entry = self.random.choice(entries[: self.random.choice([3, None])])
        assert self.harness.bus.cancel(str(entry.number)) == (not entry.is_running)
        if not entry.is_running:
            self.queue = [each for each in self.queue if each is not entry]
            self.delayed = [each for each in self.delayed if each[2] is not entry]
            self.dead.pop(entry.number, None)

    def handle_part(self):
        part = self.random.choice(PARTS)
        self.harness.handle_part(part)
        self.harness.wake_waiters()
        for entry in self.queue:
            if entry.awaits == part:
                entry.surely_due = entry.recheck_after

    def take_over(self):
        worker = self.random.choice(WORKERS)
        lost = [batch for owner, batch in self.batches if owner == worker]
        assert self.harness.take_over(worker, self.random.choice([None, "killed"])) == sum(map(len, lost))
        self.batches = [each for each in self.batches if each[0] != worker]
        self.lost_batches += lost
        for delivery in (each for batch in lost for each in batch):
            self._entry(delivery).is_running = False

    def settle_lost_claim(self):
        if self.lost_batches:
            with pytest.raises(ClaimLost):
                self.harness.finish(self.lost_batches.pop()[:1])

    def move_clock(self, seconds=None):
        self.harness.advance(seconds or self.random.choice([1, 5, 10, 20]))
        self.queue += [each for due, _, each in sorted(self.delayed) if due <= self.harness.now]
        self.delayed = [each for each in self.delayed if each[0] > self.harness.now]

    def claim_all(self):
        """Claim as a worker does, only while the store says that there is work."""
        empty_claims = 0
        while self.harness.has_work() and not (self.has_limits and empty_claims == 3):
            empty_claims = 0 if self.claim(looks_ahead=True) else empty_claims + 1
            assert empty_claims < 5
        full = {
            each for each, count in self._in_use().items() if self.has_limits and count >= TENANT_CONCURRENCY
        }
        running = {each.key for each in self.queue if each.is_running} - {None}
        heads = {each.key or each.number: each for each in reversed(self.queue) if each.key not in running}
        assert [
            each
            for each in heads.values()
            if not each.is_running and each.surely_due <= self.harness.now and each.tenant not in full
        ] == []

    def play(self, steps):
        moves = {
            self.send: 4,
            self.send_burst: 0.15,
            self.send_slowly: 1,
            self.claim: 8,
            self.settle: 10,
            self.claim_all: 1,
            self.handle_part: 1,
            self.fix_dead_letter: 0.5,
            self.cancel: 1.5,
            self.take_over: 1,
            self.settle_lost_claim: 1,
            self.move_clock: 1,
        }
        for move in self.random.choices(list(moves), list(moves.values()), k=steps):
            move()
        if self.open_send:
            self.send_slowly()
        self.move_clock(1000)
        self.claim_all()
        while self.batches:
            self.settle(failure_rate=0)
            self.claim_all()
        return self.skipped | {each.number for each in self.queue}


@pytest.mark.parametrize("has_limits", [False, True], ids=["plain", "tenant limits"])
def test_no_history_reorders_doubles_or_strands_a_message(any_store_url, has_limits):
    limits = {"tenant_concurrency": TENANT_CONCURRENCY} if has_limits else {}
    with closing(Rig(any_store_url, **limits)) as harness:
        left = set()
        for seed in SEEDS:
            left |= History(harness, seed, has_limits).play(300)
            assert {int(each.id) for each in unfinished(harness)} == left
