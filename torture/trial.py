"""One set-up from start to verdict: send messages, inject faults, drain the stores, and check."""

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
from torture.cluster import Cluster
from torture.plants import PLANTS
from torture.service import launch

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_STALLED_AFTER = 75  # seconds with nothing handled, which is longer than any of Postroad's own timeouts
_QUIET_FOR = 1.5
_MAX_TRIES = 20


@dataclass(frozen=True)
class Plan:
    setup: str
    seed: int
    messages: int
    faults: int
    seconds: float
    plant: str | None = None

    @property
    def name(self) -> str:
        return f"without-{self.plant}" if self.plant else self.setup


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
        return self.verdict.accepted > 0 and not self.verdict.counts


class Trial:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan = plan
        self._cluster = cluster
        self._seed = f"{plan.seed} {plan.setup}"
        self._result = Result(plan, full_disk=cluster.disk.method)

    def run(self) -> Result:
        plan, cluster, result = self._plan, self._cluster, self._result
        if plan.plant:
            PLANTS[plan.plant].apply(cluster.url_of["bank"])
        if plan.plant == "claim-check":
            faults.block_payouts(cluster)
        arguments = [cluster.folder, self._seed, plan.messages, plan.seconds, cluster.url_of["shop"]]
        env, _ = cluster.environment("shop")
        senders = launch("torture.sender", *arguments, env=env, log=cluster.folder / "senders.log")
        try:
            self._inject_faults(senders)
            during_faults = self._count("effect")
            self._drain(senders)
        finally:
            code = senders.poll()
            senders.kill()
            senders.wait()
        result.verdict = checker.check(cluster.folder, cluster.urls)
        if code != 0:
            result.verdict.find("stuck", "the senders did not finish: see senders.log")
        result.during_faults = during_faults / max(1, self._count("effect"))
        if cluster.broker:
            for bus, url in cluster.url_of.items():
                foreign = f"select count(*) from postroad.message where source not like '%{bus}%'"
                result.crossed += database.query(url, foreign)[0][0]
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
                    injections.append(pool.submit(self._inject, each))
                deadline = time.monotonic() + 2 * _STALLED_AFTER
                while not all(each.done() for each in injections) and time.monotonic() < deadline:
                    self._tick()
            finally:
                cluster.stopping.set()
        self._result.faults.update(filter(None, (each.result() for each in injections)))

    def _inject(self, planned: faults.Planned) -> str | None:
        """A fault that finds no target is tried again. It counts only once it has been injected."""
        name, rng = planned.fault.__name__.replace("_", " "), random.Random(planned.seed)
        for _ in range(_MAX_TRIES):
            began = time.strftime("%X")
            if target := planned.fault(self._cluster, rng):
                with (self._cluster.folder / "faults.log").open("a") as log:
                    print(f"{began} to {time.strftime('%X')} {name}: {target}", file=log)
                return name
            if self._cluster.stopping.wait(0.5):
                break
        return None

    def _count(self, table: str) -> int:
        return sum(database.query(url, f"select count(*) from {table}")[0][0] for url in self._cluster.urls)

    def _drain(self, senders: subprocess.Popen[bytes]) -> None:
        """Wait until every message is handled or progress stalls. No dead letter is retried meanwhile."""
        expected, state, changed_at = None, None, time.monotonic()
        while time.monotonic() < changed_at + _STALLED_AFTER:
            for _ in range(5):
                self._tick()
            if expected is None and senders.poll() is not None:
                expected = len(checker.expected_effects(checker.read_record(self._cluster.folder)))
            with suppress(*database.ERRORS):
                effects, left = self._count("effect"), self._count("postroad.delivery where state <> 'dead'")
                if state != (effects, left):
                    state, changed_at = (effects, left), time.monotonic()
                is_quiet = expected and time.monotonic() > changed_at + _QUIET_FOR
                if is_quiet and ((effects >= expected and not left) or self._plant_is_detected()):
                    return

    def _plant_is_detected(self) -> bool:
        """A store with a planted bug may never drain, so the wait ends once the bug is detected."""
        if not self._plan.plant:
            return False
        return (
            checker.check(self._cluster.folder, self._cluster.urls).counts[PLANTS[self._plan.plant].finding]
            > 0
        )


def _exit_on_signal(*_: object) -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second signal must not leave servers and mounts behind
    raise SystemExit("it was told to stop")


def run(plan: Plan, folder: Path) -> Result:
    """Called in a process of its own."""
    for number in ENDING_SIGNALS:
        signal.signal(number, _exit_on_signal)
    began = time.monotonic()
    with Cluster(plan.setup, folder / plan.name) as cluster:
        result = Trial(plan, cluster).run()
    result.seconds = time.monotonic() - began
    return result
