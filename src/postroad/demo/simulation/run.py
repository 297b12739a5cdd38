"""One run of the demo: start the services, send traffic, kill workers, drain the stores, and audit."""

import logging
import os
import signal
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

from postroad import PostroadError
from postroad.console import Console, serving
from postroad.console.serving import on_thread
from postroad.demo.retail import settings
from postroad.demo.simulation import suppliers
from postroad.demo.simulation.audit import Audit, Finding
from postroad.demo.simulation.killer import Killer
from postroad.demo.simulation.monitor import Monitor
from postroad.demo.simulation.retail_db import RetailDatabase
from postroad.demo.simulation.service import Service
from postroad.demo.simulation.traffic import Traffic
from postroad.demo.simulation.view import View
from postroad.endpoints import HttpSource

_TICK = 0.1
_MAX_UNBOOKED = 100
_START_TIMEOUT, _KILL_TIMEOUT, _DRAIN_TIMEOUT = 120.0, 60.0, 300.0
# The stores can look idle while a message is still in a folder or a broker, so a failed audit is tried again.
_IDLE_TIMEOUT, _IDLE_TIMEOUT_WITH_BROKER = 5.0, 60.0


class Run:
    def __init__(self, cleanup: ExitStack, store: str, portal: socket.socket) -> None:
        self._broker = os.environ.get("POSTROAD_BROKER")
        self._interruptions = 0
        signal.signal(signal.SIGINT, self._interrupt)
        self._db = cleanup.enter_context(closing(RetailDatabase(store)))
        self._db.create()
        self._traffic = Traffic()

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
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)  # its output would garble the live view
        cleanup.enter_context(on_thread(api, portal))
        settings.CONFIRMATIONS_FOLDER.mkdir(exist_ok=True)
        console = cleanup.enter_context(closing(Console(store)))
        self._locations = {
            "Console": cleanup.enter_context(serving(console)),
            "Store": str(self._db.address),
            **({"Broker": self._broker.partition(":")[0]} if self._broker else {}),
            "Drop a file": str(settings.CONFIRMATIONS_FOLDER),
            "Source": str(Path(settings.__file__).parent),
        }
        self._monitor = Monitor(self._db, self._traffic)

    def execute(self, seconds: float | None, kills: int | None) -> list[Finding]:
        """Send traffic for `seconds`, or until Ctrl-C."""
        with View(self._locations) as self._view:
            self._start()
            killer = Killer(self._retail, kills)
            self._send_traffic(seconds, killer)
            findings = self._drain_and_audit()
        crashes = f"{len(killer.held)} worker(s) killed with SIGKILL, holding {sum(killer.held):,} message(s)"
        return [Finding("Crashes", crashes, []), *findings]

    def _send_traffic(self, seconds: float | None, killer: Killer) -> None:
        started = time.monotonic()
        before = traffic_time = 0.0
        phase = "Running: Ctrl-C ends the traffic and checks the books"
        while not self._interruptions:
            elapsed = time.monotonic() - started
            # On a slow machine the traffic goes on a little, until the kills have happened.
            if seconds is not None and elapsed > seconds + (_KILL_TIMEOUT if killer.needs_more_kills else 0):
                break
            # This clock stops while the retailer is behind, or a slow machine would never catch up.
            traffic_time += 0 if self._is_behind() else min(elapsed - before, 3 * _TICK)
            before = elapsed
            if due := self._traffic.due(traffic_time):
                suppliers.bus.send_many(due)
            if kill := killer.kill_when_due():
                self._monitor.report_event("kill", kill)
            self._tick(phase)
        suppliers.bus.send_many(self._traffic.rest_of_catalogue())

    def _is_behind(self) -> bool:
        unbooked = self._traffic.payments.total() - self._db.number("select sum(entries) from account")
        return unbooked > _MAX_UNBOOKED

    def _interrupt(self, *_: object) -> None:
        self._interruptions += 1
        if self._interruptions > 1:
            raise KeyboardInterrupt

    def _start(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        for service in (self._retail, self._outside):
            while problem := service.why_not_ready(bool(self._broker)):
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
            self._view.show(phase, self._monitor.snapshot(workers, dead))
        time.sleep(_TICK)

    def _drain_and_audit(self) -> list[Finding]:
        idle_timeout = _IDLE_TIMEOUT_WITH_BROKER if self._broker else _IDLE_TIMEOUT
        started = busy_at = time.monotonic()
        while True:
            self._tick("The traffic has ended: waiting for the last orders and deadlines")
            unfinished, now = self._unfinished(), time.monotonic()
            busy_at = now if unfinished else busy_at
            is_over = now - busy_at > idle_timeout or now - started > _DRAIN_TIMEOUT
            if is_over or not unfinished:
                dead = [letter for store in self._stores for letter in store.dead.each()]
                findings = Audit(self._db, self._traffic, suppliers.RECEIVED_FOLDER, dead).findings()
                if is_over or not any(finding.faults for finding in findings):
                    left = f"{sum(unfinished.values()):,} message(s)"
                    faults = [f"{name} still has {count:,}" for name, count in unfinished.items()]
                    return [*findings, Finding("Unfinished", left, faults)]

    def _unfinished(self) -> dict[str, int]:
        """Waiting amendments do not count, because the user may never supply the missing version."""
        counts = {}
        for store in self._stores:
            for each in store.status().subscriptions:
                waiting = 0 if each.name == "amend" else each.scheduled + each.waiting + each.held
                if count := each.ready + each.running + waiting:
                    counts[each.name] = count
        return counts
