"""Random histories, compared with a simple model: nothing is reordered, and nothing is stranded."""

import math
import random
from contextlib import closing
from dataclasses import dataclass

from postroad.worker import failure_policy
from tests.stores.rig import RETRY_DELAY, Job, Rig
from tests.support.records import unfinished

KEYS = ["a", "a", "b", "c", "d", "e", None]
PARTS = ["p", "q"]
WORKERS = [1, 2, 3]
SEEDS = range(1, 5)


@dataclass(eq=False)
class Entry:
    number: int
    key: str | None
    due: float = 0.0  # the message must not be claimed before this time
    surely_due: float = 0.0  # the message must be claimable from this time on
    awaits: str | None = None
    recheck_after: float = 0.0
    is_running: bool = False


class History:
    def __init__(self, harness, seed):
        self.harness = harness
        self.random = random.Random(seed)
        self.keys = [key and f"{key}{seed}" for key in KEYS]
        self.next_number = seed * 100_000
        self.queue = []
        self.delayed = []
        self.batches = []  # each with its worker
        self.skipped = set()

    def send(self):
        count, delay = self.random.randint(1, 6), self.random.choice([None, None, None, 5, 20])
        entries = [Entry(self.next_number + n, self.random.choice(self.keys)) for n in range(count)]
        self.next_number += count
        self.harness.append(*(Job(each.key, each.number) for each in entries), delay=delay)
        if delay:
            self.delayed += [(self.harness.now + delay, each.number, each) for each in entries]
        else:
            self.queue += entries

    def claim(self, looks_ahead=None):
        worker, most_batches, size = (
            self.random.choice(each) for each in (WORKERS, [1, 1, 2, 5], [1, 2, 3, 50])
        )
        self.queue += [each for due, _, each in sorted(self.delayed) if due <= self.harness.now]
        self.delayed = [each for each in self.delayed if each[0] > self.harness.now]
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
        return bool(batches)

    def _entry(self, delivery):
        [entry] = [each for each in self.queue if each.number == int(delivery.id)]
        return entry

    def settle(self, failure_rate=0.3):
        if not self.batches:
            return
        _, batch = self.batches.pop(self.random.randrange(len(self.batches)))
        finished, kept, stopped = [], [], set()
        for delivery in batch:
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
        [kind] = self.random.choices(["fail", "release", "wait", "skip", "dead"], [10, 10, 10, 4, 1])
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
        return harness.dead(delivery, holds=kind == "dead")

    def handle_part(self):
        part = self.random.choice(PARTS)
        self.harness.handle_part(part)
        self.harness.wake_waiters()
        for entry in self.queue:
            if entry.awaits == part:
                entry.surely_due = entry.recheck_after

    def take_over(self):
        worker = self.random.choice(WORKERS)
        lost = [self._entry(each) for owner, batch in self.batches if owner == worker for each in batch]
        assert self.harness.take_over(worker, self.random.choice([None, "killed"])) == len(lost)
        self.batches = [each for each in self.batches if each[0] != worker]
        for entry in lost:
            entry.is_running = False

    def move_clock(self):
        self.harness.advance(self.random.choice([1, 5, 10, 20]))

    def claim_all(self):
        """Claim as a worker does, only while the store says that there is work."""
        while self.harness.has_work():
            self.claim(looks_ahead=True)
        heads = {each.key or each.number: each for each in reversed(self.queue)}
        assert [
            each for each in heads.values() if not each.is_running and each.surely_due <= self.harness.now
        ] == []
        assert all(due > self.harness.now for due, *_ in self.delayed)

    def play(self, steps):
        moves = {
            self.send: 4,
            self.claim: 8,
            self.settle: 10,
            self.claim_all: 1,
            self.handle_part: 1,
            self.take_over: 1,
            self.move_clock: 1,
        }
        for move in self.random.choices(list(moves), list(moves.values()), k=steps):
            move()
        self.harness.advance(1000)
        self.claim_all()
        while self.batches:
            self.settle(failure_rate=0)
            self.claim_all()
        return self.skipped | {each.number for each in self.queue}


def test_no_history_reorders_or_strands_a_key(any_store_url):
    with closing(Rig(any_store_url)) as harness:
        left = set()
        for seed in SEEDS:
            left |= History(harness, seed).play(300)
            assert {int(each.id) for each in unfinished(harness)} == left
