"""Claims work for each subscription that has room for it, and starts the batches."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from postroad.core.coroutines import run_now
from postroad.core.delivery import Delivery
from postroad.core.errors import ClaimLost, StoreError
from postroad.engine.batch import Batch
from postroad.engine.completer import Completer
from postroad.engine.flow import Flow, Room
from postroad.engine.logs import log, report_trouble
from postroad.engine.outcomes import ALONE_FROM, MAX_CRASHES
from postroad.engine.relay import Relay, RelayBatch
from postroad.engine.runtime import Runtime
from postroad.engine.throttle import Throttle
from postroad.engine.transactional_batch import TransactionalBatch
from postroad.stores.workers import concurrency_overrides, release_strays

# Polling is what makes it right; hints only make it quick. It slows down as the bus stays idle.
_QUICKEST_POLL, _BLOCKED_POLL, _IDLE_POLL = 0.002, 0.02, 0.15
_TROUBLE_PAUSE = 0.25
_STRAY_CHECK = 5.0
_OVERRIDE_CHECK = 1.0
_MAX_BYTES_IN_HAND = 32 * 1024 * 1024
_MAX_TRANSACTIONS = 10  # beyond those that a subscription's own `concurrency` asks for
_MAX_THREADS = 100_000  # the flows' own limits come first


class Dispatcher:
    def __init__(self, runtime: Runtime, on_start: Callable[[Flow], None]) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._on_start = on_start
        self.completer = Completer(runtime.store, self._done)
        # Apart, because Django opens a connection for every thread that runs a transaction.
        self._threads = {
            has_db: ThreadPoolExecutor(_MAX_THREADS, "postroad-handler") for has_db in (False, True)
        }
        self._flows = {flow.id: flow for flow in runtime.flows}
        self._throttle = Throttle(runtime.store)
        self._likely: set[int] = set()  # subscriptions that are worth a claim without asking first
        self._last_to_claim: list[int] = []
        self._next_token = 1
        self._next_stray_check = 0.0
        self._next_override_check = 0.0
        self._wake = threading.Event()
        self._is_stopping = False

    def wake(self) -> None:
        self._wake.set()

    def take_hint(self) -> None:
        """A hint names no subscription. The last one that had work is the best guess, and is guessed once."""
        guess, self._last_to_claim = self._last_to_claim, []
        self._likely.update(guess)
        self.wake()

    def batches(self) -> list[Batch]:
        return [batch for flow in self._runtime.flows if flow.batches for batch in list(flow.batches)]

    def stop(self) -> None:
        self._is_stopping = True
        for batch in self.batches():
            batch.is_stopping = True
        self.wake()

    def serve(self) -> None:
        pause = _QUICKEST_POLL
        while not self._is_stopping:
            self._wake.clear()
            try:
                has_claimed, is_blocked = self._dispatch()
            except StoreError as error:
                report_trouble(error)
                self._next_stray_check = 0.0
                time.sleep(_TROUBLE_PAUSE)
                continue
            if self._wake.wait(_QUICKEST_POLL if has_claimed else pause) or has_claimed:
                pause = _QUICKEST_POLL
            else:
                pause = min(pause * 1.5, _BLOCKED_POLL if is_blocked else _IDLE_POLL)
        self._await(lambda: all(batch.is_abandoned for batch in self.batches()), even_if_stopping=True)
        self._hand_on()

    def _dispatch(self) -> tuple[bool, bool]:
        """Returns whether it claimed anything, and whether there was work, claimed or not."""
        if time.monotonic() >= self._next_stray_check:
            self._next_stray_check = time.monotonic() + _STRAY_CHECK
            release_strays(self._store, self._runtime.worker, {batch.claim for batch in self.batches()})
            self._runtime.wake_newer_versions()
        if self._runtime.has_sent.is_set():
            self._runtime.has_sent.clear()
            self._store.hint()
        now = time.monotonic()
        busy = {id for id, flow in self._flows.items() if flow.batches or flow.resting_until > now}
        if busy:
            self._follow_overrides()
        hungry = self._flows.keys() - {id for id in busy if self._room(self._flows[id]).lanes <= 0}
        likely = hungry & self._likely.copy()
        has_claimed = self._claim_for(likely)
        with_work = self._store.with_work(list(hungry - likely)) if hungry - likely else []
        return self._claim_for(with_work) or has_claimed, bool(with_work)

    def _claim_for(self, subscriptions: Iterable[int]) -> bool:
        has_claimed = False
        for id in subscriptions:
            if not self._is_stopping:
                self._likely.discard(id)
                has_claimed |= self._claim(self._flows[id])
        return has_claimed

    def _follow_overrides(self) -> None:
        """A claim keeps to a lower concurrency by itself, but a higher one needs more lanes here."""
        if time.monotonic() >= self._next_override_check:
            self._next_override_check = time.monotonic() + _OVERRIDE_CHECK
            overrides = concurrency_overrides(self._store)
            for flow in self._flows.values():
                flow.concurrency = overrides.get(flow.id, flow.subscription.options.concurrency)

    def _room(self, flow: Flow) -> Room:
        """A flow with nothing in hand always has room, so that a slow one cannot starve the others."""
        lanes, size, beside = flow.room()
        if lanes > 0 and flow.batches:
            batches = self.batches()
            if sum(batch.size for batch in batches) > _MAX_BYTES_IN_HAND:
                return Room(0, size)
            if flow.driver and flow.concurrency is None:
                lanes = min(lanes, _MAX_TRANSACTIONS - sum(bool(batch.flow.driver) for batch in batches))
        return Room(lanes, size, beside)

    def _claim(self, flow: Flow) -> bool:
        lanes, size, beside = self._room(flow)
        if lanes <= 0:
            return False
        if (allowed := self._throttle.allowance(flow)) is not None:
            lanes = min(lanes, allowed)  # with none, the claim still acts on the last commits
            size = max(1, min(size, allowed // max(1, lanes)))
        token, self._next_token = self._next_token, self._next_token + lanes
        began = time.monotonic()
        deliveries = self._store.claim(flow.id, self._runtime.worker, token, lanes, size, beside is None)
        if not deliveries:
            if beside:
                beside.has_all_keys = True
            return False
        self._last_to_claim = [flow.id]
        if len(deliveries) >= lanes * size:
            self.wake()  # there may be more; otherwise a look now would only hold up the handler's start
        if not flow.is_on_sqlite:  # where the time is mostly a wait for others' batches
            flow.pace.note_claim(len(deliveries), time.monotonic() - began)
        if deliveries[0].suspicion >= ALONE_FROM and deliveries[0].crashes < MAX_CRASHES:
            self._await(lambda: not self.batches())
            self._start(flow, [deliveries])
            self._await(lambda: not self.batches())
        else:
            by_claim: dict[int, list[Delivery]] = {}
            for delivery in deliveries:
                by_claim.setdefault(delivery.claim, []).append(delivery)
            self._start(flow, list(by_claim.values()))
        return True

    def _await(self, condition: Callable[[], bool], even_if_stopping: bool = False) -> None:
        while not condition() and (even_if_stopping or not self._is_stopping):
            self._wake.wait(_IDLE_POLL)
            self._wake.clear()

    def _start(self, flow: Flow, claims: list[list[Delivery]]) -> None:
        if self._is_stopping:
            return
        self._on_start(flow)
        kind = (
            TransactionalBatch if flow.driver else RelayBatch if type(flow.subscription) is Relay else Batch
        )
        batches = [kind(self._runtime, flow, deliveries, self.completer.submit) for deliveries in claims]
        flow.batches.update(batches)
        if flow.runs_on_loop:
            self._runtime.loop.start([self._run(batch) for batch in batches])
        else:
            for batch in batches:
                self._threads[bool(flow.driver)].submit(run_now, self._run(batch))

    async def _run(self, batch: Batch) -> None:
        try:
            await batch.run()
        except BaseException as error:
            batch.is_spoiled = True
            if isinstance(error, StoreError):
                report_trouble(error)
                batch.flow.rest(_TROUBLE_PAUSE)
            elif not isinstance(error, ClaimLost):
                log.exception("%s: a batch failed, and goes back in line", batch.flow.subscription.name)
                batch.flow.rest(_STRAY_CHECK)
        finally:
            self.completer.close(batch)

    def _done(self, batch: Batch) -> None:
        if batch.is_abandoned:
            return  # its claim must stand for as long as its handler may be running
        batch.flow.batches.discard(batch)
        self._likely.add(batch.flow.id)
        if batch.is_spoiled:
            self._next_stray_check = 0.0
        self.wake()

    def _hand_on(self) -> None:
        """Act on the last commits, as other services may be waiting for what they handled."""
        try:
            for subscription in list(self._likely):
                self._store.claim(subscription, self._runtime.worker, 0, 0, 1)
        except StoreError as error:
            report_trouble(error)
