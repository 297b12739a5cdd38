"""One set-up from start to verdict: send messages, inject faults, drain the stores, and check."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from torture import checker, database, faults
from torture.checker.ticks import TICK_SECONDS
from torture.cluster import Cluster
from torture.plan import Plan
from torture.plants import PLANTS
from torture.service import launch

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_STALLED_AFTER = 75  # seconds with nothing handled, which is longer than any of Postroad's own timeouts
_LAST_FAULT_TIMEOUT = 300  # seconds
_KEEPING_UP = 0.9  # the least share of the messages sent by then that is handled before a fault begins
_QUIET_FOR = 1.5
_MAX_TRIES = 20


@dataclass
class Result:
    plan: Plan
    verdict: checker.Verdict = field(default_factory=checker.Verdict)
    faults: Counter[str] = field(default_factory=Counter)
    crossed: int = 0  # messages that reached a store through the broker
    during_faults: float = 0  # the share of effects that were written before the last fault ended
    seconds: float = 0
    full_disk: str = ""
    error: str | None = None  # why there is no verdict

    @property
    def has_passed(self) -> bool:
        if self.error:
            return False
        if self.plan.plant:
            return self.verdict.counts[PLANTS[self.plan.plant].finding] > 0
        return self.verdict.checked["accepted"] > 0 and not self.verdict.counts


class Trial:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan = plan
        self._cluster = cluster
        self._seed = f"{plan.seed} {plan.setup}"
        self._result = Result(plan, full_disk=cluster.disk.method)
        self._has_stalled = False

    def run(self) -> Result:
        plan, cluster, result = self._plan, self._cluster, self._result
        if plan.plant and PLANTS[plan.plant].sql:
            database.query(cluster.url_of["bank"], PLANTS[plan.plant].sql)
        if plan.plant == "claim-check":
            faults.block_payouts(cluster)
        began = cluster.store_time()
        arguments = [self._seed, plan.messages, plan.seconds, cluster.url_of["shop"], cluster.url_of["bank"]]
        env, _ = cluster.environment("shop")
        log = cluster.folder / "senders.log"
        senders = launch("torture.sender", cluster.folder, json.dumps(arguments), env=env, log=log)
        try:
            self._inject_faults(senders)
            during_faults = self._count("effect")
            self._period = began, max(cluster.store_time(), began + 2 * TICK_SECONDS)
            result.verdict = self._drain(senders)
        finally:
            code = senders.poll()
            senders.kill()
            senders.wait()
        if code != 0:
            result.verdict.find("stuck", "the senders did not finish: see senders.log")
        result.during_faults = during_faults / max(1, self._count("effect"))
        if cluster.broker:
            for bus, other in (("shop", "bank"), ("bank", "shop")):
                foreign = f"select count(*) from postroad.message where source like '%{other}%'"
                result.crossed += database.query(cluster.admin_url_of[bus], foreign)[0][0]
        return result

    def _tick(self) -> None:
        time.sleep(0.1)
        for service in self._cluster.services:
            service.restart_if_ended()

    def _inject_faults(self, senders: subprocess.Popen[bytes]) -> None:
        plan, cluster = self._plan, self._cluster
        planned = faults.schedule(plan.setup, self._seed, plan.faults, plan.seconds)
        if plan.plant == "claim-check":
            planned = [faults.Planned(0, faults.outlive_claim, self._seed)]
        while senders.poll() is None and not any(cluster.folder.glob("sent-*")):
            self._tick()
        began, injections = time.monotonic(), []
        with ThreadPoolExecutor(len(planned) + 1) as pool:
            try:
                for each in planned:
                    while time.monotonic() < began + each.at:
                        self._tick()
                    began += self._await_effects(_KEEPING_UP * plan.messages * each.at / plan.seconds)
                    injections.append(pool.submit(self._inject, each))
                deadline = time.monotonic() + _LAST_FAULT_TIMEOUT
                while not all(each.done() for each in injections) and time.monotonic() < deadline:
                    self._tick()
            finally:
                cluster.stopping.set()
        self._result.faults.update(filter(None, (each.result() for each in injections)))

    def _await_effects(self, wanted: float) -> float:
        """Returns the seconds waited. Otherwise a slow machine would do most of its work after the faults."""
        began = changed_at = time.monotonic()
        effects = 0
        while not self._has_stalled:
            with suppress(*database.ERRORS):
                if effects != (latest := self._effects()):
                    effects, changed_at = latest, time.monotonic()
            if effects >= wanted:
                break
            self._has_stalled = time.monotonic() > changed_at + _STALLED_AFTER
            for _ in range(5):
                self._tick()
        return time.monotonic() - began

    def _inject(self, planned: faults.Planned) -> str | None:
        """A fault that finds no target is tried again. It counts only once it has been injected."""
        name, rng = planned.fault.__name__.replace("_", " "), random.Random(planned.seed)
        for _ in range(_MAX_TRIES):
            began = f"{time.strftime('%X')} ({time.monotonic():.1f})"
            if target := planned.fault(self._cluster, rng):
                with (self._cluster.folder / "faults.log").open("a") as log:
                    print(f"{began} to {time.strftime('%X')} {name}: {target}", file=log)
                return name
            if self._cluster.stopping.wait(0.5):
                break
        return None

    def _count(self, rows: str) -> int:
        urls = self._cluster.admin_urls
        return sum(database.query(url, f"select count(*) from {rows}")[0][0] for url in urls)

    def _effects(self) -> int:
        """Nearly their count, and far quicker to read."""
        urls = self._cluster.admin_urls
        return sum(database.query(url, "select max(position) from effect")[0][0] or 0 for url in urls)

    def _progress(self) -> tuple[int, int, int]:
        """The effects so far, the messages that are left, and the ticks that are left."""
        cluster = self._cluster
        [(ticked,)] = database.query(cluster.admin_url_of["bank"], "select coalesce(max(at), 0) from tick")
        left = self._count(f"{checker.UNFINISHED} and d.state <> 'dead'")
        return self._effects(), left, max(0, int(self._period[1]) - ticked)

    def _drain(self, senders: subprocess.Popen[bytes]) -> checker.Verdict:
        """Wait until the books are complete or progress stalls. No dead letter is retried meanwhile."""
        state, checked, changed_at = None, None, time.monotonic()
        while time.monotonic() < changed_at + _STALLED_AFTER:
            for _ in range(10):
                self._tick()
            with suppress(*database.ERRORS):
                if state != (progress := self._progress()):
                    state, changed_at = progress, time.monotonic()
                is_quiet = senders.poll() is not None and time.monotonic() > changed_at + _QUIET_FOR
                # A store with a planted bug may never drain, and empty stores may still await the broker.
                if is_quiet and checked != state and (self._plan.plant or state[1:] == (0, 0)):
                    checked, verdict = state, self._check()
                    if self._is_final(verdict):
                        return verdict
                    changed_at = time.monotonic()
        return self._check()

    def _is_final(self, verdict: checker.Verdict) -> bool:
        if self._plan.plant:
            return verdict.counts[PLANTS[self._plan.plant].finding] > 0
        return not (verdict.counts["lost"] or verdict.counts["stuck"])

    def _check(self) -> checker.Verdict:
        cluster = self._cluster
        return checker.check(cluster.folder, cluster.admin_urls, cluster.admin_url_of["bank"], self._period)


def ignore_signals() -> None:
    """Between trials too, because a process that ends while it is idle hangs its pool."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _exit_on_signal(*_: object) -> None:
    ignore_signals()  # a second signal must not leave servers and mounts behind
    raise SystemExit("it was told to stop")


def run(plan: Plan, folder: Path) -> Result:
    """Called in a process of its own."""
    for number in ENDING_SIGNALS:
        signal.signal(number, _exit_on_signal)
    began = time.monotonic()
    try:
        with Cluster(plan, folder / plan.name) as cluster:
            result = Trial(plan, cluster).run()
    finally:
        ignore_signals()
    result.seconds = time.monotonic() - began
    return result
