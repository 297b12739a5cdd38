"""One set-up from start to verdict: send, strike, let it drain, and check."""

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
from torture.plants import PLANTS
from torture.rig import Rig
from torture.site import launch

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_STALLED_AFTER = 75  # seconds with nothing handled, which is longer than any of Postroad's own timeouts
_QUIET_FOR = 1.5
_AIMS = 20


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
    under_fire: float = 0  # the share of effects that were written before the last fault ended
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
    def __init__(self, plan: Plan, rig: Rig) -> None:
        self._plan = plan
        self._rig = rig
        self._seed = f"{plan.seed} {plan.setup}"
        self._result = Result(plan, full_disk=rig.disk.method)

    def run(self) -> Result:
        plan, rig, result = self._plan, self._rig, self._result
        if plan.plant:
            PLANTS[plan.plant].apply(rig.url_of["bank"])
        if plan.plant == "claim-check":
            faults.detain_payouts(rig)
        arguments = [rig.folder, self._seed, plan.messages, plan.seconds, rig.url_of["shop"]]
        env, _ = rig.environment("shop")
        senders = launch("torture.sender", *arguments, env=env, log=rig.folder / "senders.log")
        try:
            self._strike(senders)
            under_fire = self._count("effect")
            self._drain(senders)
        finally:
            code = senders.poll()
            senders.kill()
            senders.wait()
        result.verdict = checker.check(rig.folder, rig.urls)
        if code != 0:
            result.verdict.find("stuck", "the senders did not finish: see senders.log")
        result.under_fire = under_fire / max(1, self._count("effect"))
        if rig.broker:
            for bus, url in rig.url_of.items():
                foreign = f"select count(*) from postroad.message where source not like '%{bus}%'"
                result.crossed += database.query(url, foreign)[0][0]
        return result

    def _tick(self) -> None:
        time.sleep(0.1)
        for site in self._rig.sites:
            site.keep_going()

    def _strike(self, senders: subprocess.Popen[bytes]) -> None:
        plan, rig = self._plan, self._rig
        planned = faults.schedule(plan.setup, self._seed, plan.faults, plan.seconds)
        if plan.plant == "claim-check":
            planned = [faults.Planned(0, faults.outlive_claim, self._seed)]
        while senders.poll() is None and not any(rig.folder.glob("sent-*")):
            self._tick()
        began, striking = time.monotonic(), []
        with ThreadPoolExecutor(len(planned) + 1) as pool:
            try:
                for each in planned:
                    while time.monotonic() < began + each.at:
                        self._tick()
                    striking.append(pool.submit(self._inflict, each))
                deadline = time.monotonic() + 2 * _STALLED_AFTER
                while not all(each.done() for each in striking) and time.monotonic() < deadline:
                    self._tick()
            finally:
                rig.stopping.set()
        self._result.faults.update(filter(None, (each.result() for each in striking)))

    def _inflict(self, planned: faults.Planned) -> str | None:
        """A fault that finds its target gone aims again. Only one that has struck is counted."""
        name, dice = planned.fault.__name__.replace("_", " "), random.Random(planned.seed)
        for _ in range(_AIMS):
            began = time.strftime("%X")
            if struck := planned.fault(self._rig, dice):
                with (self._rig.folder / "faults.log").open("a") as log:
                    print(f"{began} to {time.strftime('%X')} {name}: {struck}", file=log)
                return name
            if self._rig.stopping.wait(0.5):
                break
        return None

    def _count(self, table: str) -> int:
        return sum(database.query(url, f"select count(*) from {table}")[0][0] for url in self._rig.urls)

    def _drain(self, senders: subprocess.Popen[bytes]) -> None:
        """Until all is done, or nothing has been for a long time. Nothing is mended meanwhile."""
        due, state, changed_at = None, None, time.monotonic()
        while time.monotonic() < changed_at + _STALLED_AFTER:
            for _ in range(5):
                self._tick()
            if due is None and senders.poll() is not None:
                due = len(checker.due_effects(checker.read_record(self._rig.folder)))
            with suppress(*database.ERRORS):
                effects, left = self._count("effect"), self._count("postroad.delivery where state <> 'dead'")
                if state != (effects, left):
                    state, changed_at = (effects, left), time.monotonic()
                is_quiet = due and time.monotonic() > changed_at + _QUIET_FOR
                if is_quiet and ((effects >= due and not left) or self._plant_has_shown()):
                    return

    def _plant_has_shown(self) -> bool:
        """A broken store may never drain."""
        if not self._plan.plant:
            return False
        return checker.check(self._rig.folder, self._rig.urls).counts[PLANTS[self._plan.plant].finding] > 0


def _leave(*_: object) -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second signal must not leave servers and mounts behind
    raise SystemExit("it was told to stop")


def run(plan: Plan, folder: Path) -> Result:
    """Called in a process of its own."""
    for number in ENDING_SIGNALS:
        signal.signal(number, _leave)
    began = time.monotonic()
    with Rig(plan.setup, folder / plan.name) as rig:
        result = Trial(plan, rig).run()
    result.seconds = time.monotonic() - began
    return result
