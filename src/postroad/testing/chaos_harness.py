"""A harness that injects the reordering, crashes and duplicates that Postroad's guarantees allow."""

from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

from postroad.bus import Bus
from postroad.core.messages.delivery import AWAITING_REKEY, Delivery
from postroad.core.messages.types import type_named
from postroad.testing.faults import Faults, Place
from postroad.testing.harness import Consumer, Harness, describe
from postroad.testing.worker import SteppedWorker
from postroad.worker.runner import SubscriptionRunner

_KEYS_AT_ONCE = 200


class Step(NamedTuple):
    text: str
    is_fault: bool = False


class _Claimed(NamedTuple):
    due: int  # its position in the order of running
    is_delayed: bool
    place: Place
    worker: SteppedWorker
    runner: SubscriptionRunner
    deliveries: list[Delivery]


class ChaosHarness(Harness):
    """Claims all that concurrent workers could, chooses the order of running, and records each step."""

    def __init__(
        self,
        *buses: Bus,
        faults: Faults,
        invariant: Callable[[Harness], object] | None,
        sent_twice: Collection[type],
        **options: Any,
    ) -> None:
        super().__init__(*buses, **options)
        self.steps: list[Step] = []
        self._faults = faults
        self._invariant = invariant
        self._sent_twice = sent_twice
        self._claimed: list[_Claimed] = []
        self._claims = 0
        self._keys: dict[str | None, int] = {}
        self._calls: Counter[tuple[str, str, int]] = Counter()
        self._resent: set[str] = set()
        self._last_moment: datetime | None = None

    def _run_round(self, consumers: list[Consumer]) -> bool:
        __tracebackhide__ = True
        has_claimed = sum(self._claim(*consumer) for consumer in consumers) > 0
        while self._claimed:
            chosen = min(self._claimed, key=lambda each: each.due)
            self._claimed.remove(chosen)
            self._run(chosen)
            for _ in range(2):  # A claim may wake a message that another subscription is waiting for.
                for consumer in self._consumers_with_work():
                    self._claim(*consumer)
        return has_claimed

    def _claim(self, worker: SteppedWorker, runner: SubscriptionRunner) -> bool:
        if runner.shares_runs:
            deliveries = worker.claim(runner, self._faults.list_size())
        else:
            deliveries = worker.claim(runner, 1, _KEYS_AT_ONCE)
        for claim in dict.fromkeys(delivery.claim for delivery in deliveries):
            batch = [delivery for delivery in deliveries if delivery.claim == claim]
            if all(delivery.key == AWAITING_REKEY for delivery in batch):
                self._check(worker.run(runner, batch))  # This only assigns keys, and calls no handler.
                self._claim(worker, runner)
                continue
            key = self._keys.setdefault(batch[0].key, len(self._keys))
            queue = (f"{worker.bus.name}/{runner.subscription.name}", batch[0].channel, key)
            self._calls[queue] += 1
            self._claims += 1
            place = Place(*queue, self._calls[queue])
            delay = self._faults.delay(place)
            self._claimed.append(_Claimed(self._claims + delay, delay > 0, place, worker, runner, batch))
        return bool(deliveries)

    def _run(self, claimed: _Claimed) -> None:
        __tracebackhide__ = True
        _, is_delayed, place, worker, runner, deliveries = claimed
        if self._last_moment and self._last_moment != self.now:
            self.steps.append(Step(f"the clock moves on by {self.now - self._last_moment}"))
        self._last_moment = self.now
        more = f" and {len(deliveries) - 1} more" if len(deliveries) > 1 else ""
        text = f"{runner.subscription.name} gets {describe(deliveries[0])}{more}"
        self.steps.append(Step(f"{text}, late" if is_delayed else text, is_delayed))
        if self._faults.should_inject("crash before", place):
            worker.run(runner, deliveries, commits=False)
            self._crash(worker, "before")
            return
        self._check(worker.run(runner, deliveries))
        if self._faults.should_inject("crash after", place):
            self._crash(worker, "after")
        if self._faults.should_inject("repeat", place):
            self._duplicate(worker.bus, deliveries[0])
        if self._invariant:
            self._invariant(self)

    def _crash(self, worker: SteppedWorker, when: str) -> None:
        self.steps.append(Step(f"its worker crashes {when} the commit", True))
        self._claimed = [each for each in self._claimed if each.worker is not worker]
        worker.stop()

    def _duplicate(self, bus: Bus, delivery: Delivery) -> None:
        declared = type_named(delivery.type)
        is_from_outside = delivery.causation_id is None and delivery.id not in self._resent
        if declared and declared.cls in self._sent_twice and is_from_outside:
            self.steps.append(Step(f"{describe(delivery)} is sent a second time", True))
            self._resent |= {
                delivery.id,
                bus.send(declared.decode(delivery.body, delivery.version), to=delivery.channel),
            }
        else:
            self.steps.append(Step(f"{describe(delivery)} arrives again, with the same id", True))
            self._store.append([[self._store.log.as_sent(delivery.message)]])
