"""One run of the demo: start the services, send traffic, kill workers, let it settle, and audit."""

import os
import random
import signal
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

from postroad import PostroadError
from postroad.demo.retail import settings
from postroad.demo.simulation import suppliers, web
from postroad.demo.simulation.audit import Audit, Finding
from postroad.demo.simulation.books import Books
from postroad.demo.simulation.service import Service
from postroad.demo.simulation.traffic import Traffic
from postroad.demo.simulation.view import View
from postroad.demo.simulation.watch import Watch
from postroad.endpoints import HttpSource

_TICK = 0.1
_START_LIMIT, _SETTLE_LIMIT = 90.0, 120.0
_PATIENCE, _PATIENCE_WITH_BROKER = 5.0, 60.0  # what is in a folder or a broker shows in no store


class Run:
    def __init__(self, cleanup: ExitStack, store: str, portal: socket.socket, kill_every: float) -> None:
        self._broker = os.environ.get("POSTROAD_BROKER")
        self._interruptions = 0
        signal.signal(signal.SIGINT, self._interrupt)
        self._books = cleanup.enter_context(closing(Books(store)))
        self._books.create()
        self._traffic = Traffic()
        self._kill_every, self._next_kill = kill_every, 0.0
        self._kills: list[int] = []  # how many messages each worker held

        # With a broker the outside world has a store of its own, so every message between them crosses it.
        outside = f"sqlite:///{settings.FOLDER / 'outside.db'}" if self._broker else store
        suppliers.bus.use_store(outside)
        cleanup.callback(suppliers.bus.close)
        suppliers.bus.register()
        self._retail = Service("postroad.demo.retail.app:bus", store, 2, settings.FOLDER / "retail.log")
        cleanup.callback(self._retail.close)
        self._outside = Service(f"{suppliers.__name__}:bus", outside, 1, settings.FOLDER / "outside.log")
        cleanup.callback(self._outside.close)
        self._stores = [self._retail.operations, *([self._outside.operations] if self._broker else [])]

        api = HttpSource(suppliers.bus, suppliers.PortalOrder, token=settings.PORTAL_TOKEN)
        cleanup.enter_context(web.serving(api, portal))
        settings.CONFIRMATIONS_FOLDER.mkdir(exist_ok=True)
        self._places = {
            "Store": str(self._books.address),
            **({"Broker": self._broker.partition(":")[0]} if self._broker else {}),
            "Drop a file": str(settings.CONFIRMATIONS_FOLDER),
            "Source": str(Path(settings.__file__).parent),
        }
        self._watch = Watch(self._books, self._traffic)

    def play(self, seconds: float | None) -> list[Finding]:
        """Send traffic for so long, or until Ctrl-C."""
        with View(self._places) as self._view:
            self._start()
            started = time.monotonic()
            self._next_kill = started + self._kill_every * 0.7
            phase = "Running: Ctrl-C ends the traffic and checks the books"
            while not self._interruptions and (seconds is None or time.monotonic() - started < seconds):
                suppliers.bus.send_many(self._traffic.due(time.monotonic() - started))
                self._kill_when_due()
                self._tick(phase)
            suppliers.bus.send_many(self._traffic.rest_of_catalogue())
            findings = self._settle()
        crashes = f"{len(self._kills)} worker(s) killed with SIGKILL, holding {sum(self._kills):,} message(s)"
        return [Finding("Crashes", crashes, []), *findings]

    def _interrupt(self, *_: object) -> None:
        self._interruptions += 1
        if self._interruptions > 1:
            raise KeyboardInterrupt

    def _start(self) -> None:
        deadline = time.monotonic() + _START_LIMIT
        for service in (self._retail, self._outside):
            while problem := service.why_not_ready():
                if time.monotonic() > deadline:
                    raise PostroadError(f"the demo could not start: {problem}")
                if self._interruptions:
                    raise KeyboardInterrupt
                self._tick(f"Starting: {problem}")

    def _tick(self, phase: str) -> None:
        self._outside.workers()  # raises if the service has stopped
        workers = self._retail.workers()
        if self._view.is_due:
            dead = self._retail.operations.dead.each if workers else list
            self._view.show(phase, self._watch.look(workers, dead))
        time.sleep(_TICK)

    def _kill_when_due(self) -> None:
        """Waits for a worker with messages in hand, since killing an idle one would prove little."""
        if time.monotonic() < self._next_kill:
            return
        deadline = time.monotonic() + _TICK
        while time.monotonic() < deadline:
            busy = [worker for worker in self._retail.workers() if worker.running]
            if busy and (held := self._retail.kill_if_busy(victim := random.choice(busy))):
                self._kills.append(held)
                self._watch.tell("kill", f"worker {victim.pid} got SIGKILL with {held} message(s) in hand")
                self._next_kill = time.monotonic() + self._kill_every * random.uniform(0.5, 1.5)
                return
            time.sleep(0.002)

    def _settle(self) -> list[Finding]:
        patience = _PATIENCE_WITH_BROKER if self._broker else _PATIENCE
        started = busy_at = time.monotonic()
        while True:
            self._tick("The traffic has ended: waiting for the last orders and deadlines")
            unfinished, now = self._unfinished(), time.monotonic()
            busy_at = now if unfinished else busy_at
            is_over = now - busy_at > patience or now - started > _SETTLE_LIMIT
            if is_over or not unfinished:
                dead = [letter for store in self._stores for letter in store.dead.each()]
                findings = Audit(self._books, self._traffic, suppliers.RECEIVED_FOLDER, dead).findings()
                if is_over or not any(finding.faults for finding in findings):
                    left = f"{sum(unfinished.values()):,} message(s)"
                    faults = [f"{name} still has {count:,}" for name, count in unfinished.items()]
                    return [*findings, Finding("Unfinished", left, faults)]

    def _unfinished(self) -> dict[str, int]:
        """Amendments may rightly wait for a version that a person never drops, and the audit covers them."""
        return {
            each.name: count
            for store in self._stores
            for each in store.status().subscriptions
            if (
                count := each.ready
                + each.running
                + (each.scheduled + each.waiting + each.held) * (each.name != "amend")
            )
        }
