"""Random histories, held against a plain model: nothing is reordered, and nothing is stranded."""

import math
import random
from contextlib import closing
from dataclasses import dataclass

from postroad.worker import failure_policy
from tests.stores.rig import RETRY_PAUSE, Job, Rig
from tests.support.records import unfinished

KEYS = ["a", "a", "b", "c", "d", "e", None]
PARTS = ["p", "q"]
WORKERS = [1, 2, 3]
SEEDS = range(1, 5)


@dataclass(eq=False)
class Entry:
    number: int
    key: str | None
    due: float = 0.0  # before this, it must not be claimed
    surely_due: float = 0.0  # from this on, it must be
    awaits: str | None = None
    second_look: float = 0.0
    is_running: bool = False


class History:
    def __init__(self, rig, seed):
        self.rig = rig
        self.random = random.Random(seed)
        self.keys = [key and f"{key}{seed}" for key in KEYS]
        self.next_number = seed * 100_000
        self.line = []
        self.delayed = []
        self.batches = []  # each with its worker
        self.buried = set()

    def send(self):
        count, delay = self.random.randint(1, 6), self.random.choice([None, None, None, 5, 20])
        entries = [Entry(self.next_number + n, self.random.choice(self.keys)) for n in range(count)]
        self.next_number += count
        self.rig.append(*(Job(each.key, each.number) for each in entries), delay=delay)
        if delay:
            self.delayed += [(self.rig.now + delay, each.number, each) for each in entries]
        else:
            self.line += entries

    def claim(self, looks_ahead=None):
        worker, lanes, size = (self.random.choice(each) for each in (WORKERS, [1, 1, 2, 5], [1, 2, 3, 50]))
        self.line += [each for due, _, each in sorted(self.delayed) if due <= self.rig.now]
        self.delayed = [each for each in self.delayed if each[0] > self.rig.now]
        looks_ahead = looks_ahead or self.random.random() < 0.8
        batches = {}
        for delivery in self.rig.claim(size, lanes, worker, looks_ahead=looks_ahead):
            batches.setdefault(delivery.claim, []).append(delivery)
        assert len(batches) <= lanes
        for batch in batches.values():
            taken = []
            for entry in map(self._entry, batch):
                assert not entry.is_running and entry.due <= self.rig.now
                if entry.key is not None:
                    assert entry is next(e for e in self.line if e.key == entry.key and e not in taken)
                taken.append(entry)
            for entry in taken:
                entry.is_running = True
            self.batches.append((worker, batch))
        return bool(batches)

    def _entry(self, delivery):
        [entry] = [each for each in self.line if each.number == int(delivery.id)]
        return entry

    def settle(self, trouble=0.3):
        if not self.batches:
            return
        _, batch = self.batches.pop(self.random.randrange(len(self.batches)))
        finished, kept, stopped = [], [], set()
        for delivery in batch:
            entry = self._entry(delivery)
            entry.is_running, entry.awaits = False, None
            if delivery.key in stopped:
                outcome = failure_policy.released(delivery)
            elif self.random.random() < trouble:
                outcome = self._trouble(delivery, entry)
            else:
                finished.append(delivery)
                self.line.remove(entry)
                continue
            kept.append((delivery, outcome))
            if delivery.key and (outcome.holds or outcome.state == "ready"):
                stopped.add(delivery.key)
        self.rig.store.commit([self.rig.settlement(finished, kept)])

    def _trouble(self, delivery, entry):
        rig = self.rig
        [kind] = self.random.choices(["fail", "release", "wait", "skip", "dead"], [10, 10, 10, 4, 1])
        if kind == "fail":
            entry.due = entry.surely_due = rig.now + RETRY_PAUSE
            return rig.failed(delivery)
        if kind == "wait":
            entry.awaits = self.random.choice(PARTS)
            outcome = rig.waiting(delivery, entry.awaits)
            entry.surely_due = rig.now + max(outcome.delay, outcome.recheck_after)
            entry.recheck_after = rig.now + outcome.recheck_after
            return outcome
        if kind == "release":
            return failure_policy.released(delivery)
        entry.due = entry.surely_due = math.inf
        if kind == "skip":
            self.line.remove(entry)
            self.buried.add(entry.number)
        return rig.dead(delivery, holds=kind == "dead")

    def handle_part(self):
        part = self.random.choice(PARTS)
        self.rig.handle_part(part)
        self.rig.read_parts_notes()
        for entry in self.line:
            if entry.awaits == part:
                entry.surely_due = entry.recheck_after

    def take_over(self):
        worker = self.random.choice(WORKERS)
        lost = [self._entry(each) for owner, batch in self.batches if owner == worker for each in batch]
        assert self.rig.take_over(worker, self.random.choice([None, "killed"])) == len(lost)
        self.batches = [each for each in self.batches if each[0] != worker]
        for entry in lost:
            entry.is_running = False

    def move_clock(self):
        self.rig.advance(self.random.choice([1, 5, 10, 20]))

    def claim_all(self):
        """Claim as a worker does, only while the store says that there is work."""
        while self.rig.has_work():
            self.claim(looks_ahead=True)
        heads = {each.key or each.number: each for each in reversed(self.line)}
        assert [
            each for each in heads.values() if not each.is_running and each.surely_due <= self.rig.now
        ] == []
        assert all(due > self.rig.now for due, *_ in self.delayed)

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
        self.rig.advance(1000)
        self.claim_all()
        while self.batches:
            self.settle(trouble=0)
            self.claim_all()
        return self.buried | {each.number for each in self.line}


def test_no_history_reorders_or_strands_a_key(any_store_url):
    with closing(Rig(any_store_url)) as rig:
        left = set()
        for seed in SEEDS:
            left |= History(rig, seed).play(300)
            assert {int(each.id) for each in unfinished(rig)} == left
