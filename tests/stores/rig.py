"""Calls a store's operations one by one, as workers would, on a clock that only `advance` moves."""

import itertools
import math
import time
from dataclasses import dataclass

from postroad import Bus, Retry, command, event
from postroad.core.messages.outgoing import prepare
from postroad.core.runs.settlement import Settlement
from postroad.core.waits import MessageWait
from postroad.worker import failure_policy
from tests.support.database import is_sqlite, query


@command("test.job", key="key", id="number")
@dataclass
class Job:
    key: str | None
    number: int
    note: str = ""


@event("test.part", key="key")
@dataclass
class Part:
    key: str


RETRY_DELAY = 10


class Rig:
    def __init__(self, url, **options):
        self.url = url
        self.bus = Bus("test", url, retention=1000)

        @self.bus.handler(retry=Retry(attempts=100, delay=RETRY_DELAY, max_delay=RETRY_DELAY), **options)
        def jobs(job: Job): ...

        @self.bus.handler
        def parts(part: Part): ...

        self.store = self.bus.store
        self.ids = self.bus.application().start()
        self.options = self.bus.subscriptions["jobs"].options
        self._tokens = itertools.count(100, 100)
        self.claimants = {}
        self.now = float(int(time.time()))
        self.advance(0)

    def close(self):
        for worker in {worker for _, worker in self.claimants.values()}:
            self.store.presence.terminate(worker)
        self.bus.close()

    def advance(self, seconds):
        self.now += seconds
        self._joined = set()
        if is_sqlite(self.url):
            self.store.database.clock = lambda: self.now
        else:
            body = f"language sql as 'select {self.now}::float8'"
            query(self.url, f"create or replace function postroad.now() returns float8 {body}")

    def append(self, *messages, **options):
        return self.store.append([[prepare(message, "test", options) for message in messages]])

    def claim(self, size=100, batches=1, worker=1, name="jobs", looks_ahead=True):
        if worker not in self._joined:
            self.store.presence.join(worker, "test", 0)
            self._joined.add(worker)
        deliveries = self.store.claim(self.ids[name], worker, next(self._tokens), batches, size, looks_ahead)
        self.claimants |= {each.claim: (self.ids[name], worker) for each in deliveries}
        return deliveries

    def drain(self, size=1, most=math.inf):
        """Claim and finish one batch after another. Returns the messages' numbers."""
        handled = []
        while len(handled) < most and self.has_work() and (claimed := self.claim(size) or self.claim(size)):
            self.finish(claimed)
            handled += numbers(claimed)
        return handled

    def has_work(self, name="jobs"):
        return bool(self.store.with_work([self.ids[name]]))

    def settlement(self, finished=(), kept=()):
        """`kept` pairs a delivery with its outcome."""
        first = finished[0] if finished else kept[0][0]
        settlement = Settlement(*self.claimants[first.claim])
        for delivery in finished:
            settlement.finish(delivery)
            settlement.handled_types.add(delivery.type)
        for delivery, outcome in kept:
            settlement.keep(delivery, outcome)
        return settlement

    def finish(self, deliveries):
        self.store.commit([self.settlement(deliveries)])

    def keep(self, delivery, outcome):
        self.store.commit([self.settlement(kept=[(delivery, outcome)])])

    def fix(self, verb, *letters):
        """Retry or discard dead letters, as an operator does."""
        with self.store.admin.transaction() as tx:
            getattr(tx.dead_letters, verb)(self.ids["jobs"], [each.message for each in letters])

    def take_over(self, worker=1, crash=None):
        self._joined.discard(worker)
        return self.store.workers.take_over(worker, crash)

    def failed(self, delivery):
        return failure_policy.failed(delivery, self.options, ValueError("no"))

    def dead(self, delivery, holds=True):
        return failure_policy.dead(delivery, self.options, "failed", "no", holds)

    def waiting(self, delivery, key):
        return failure_policy.waiting(delivery, self.options, MessageWait("test.part", key), 86400, False)

    def handle_part(self, key):
        """Handle a `Part`. The messages that wait for it are not woken until `wake_waiters` runs."""
        self.append(Part(key))
        self.finish(self.claim(name="parts", worker=9))

    def wake_waiters(self):
        """A claim first wakes the messages that wait for what its subscription has handled."""
        assert self.claim(name="parts", worker=9) == []


def numbers(deliveries):
    return [int(delivery.id) for delivery in deliveries]
