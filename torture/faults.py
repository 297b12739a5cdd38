"""The faults. Each strikes, lasts for a while, and ends. It returns what it struck."""

import os
import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from servers import Proxy

from torture import database
from torture.rig import Rig
from torture.site import Site

DAY = 86_400


def _is_at_work(rig: Rig, pid: int, kind: str = "*") -> bool:
    return any(rig.at_work.glob(f"{pid}-{kind}-*"))


def _aim(rig: Rig, site: Site, kind: str = "*", patience: float = 2) -> int | None:
    """A worker that is in the middle of a handler, or after a while any worker."""
    deadline = time.monotonic() + patience
    while not (workers := site.workers()):
        if site.has_ended or rig.stopping.wait(0.2):
            return None
    while site.bus == "bank" and time.monotonic() < deadline and not rig.stopping.wait(0.01):
        if busy := [pid for pid in workers if _is_at_work(rig, pid, kind)]:
            return busy[0]
    return next(iter(site.workers()), None)


def _signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_worker(rig: Rig, dice: random.Random) -> str | None:
    site = dice.choice(rig.sites)
    with site.lock:
        if not (pid := _aim(rig, site)):
            return None
        _signal(pid, signal.SIGKILL)
    return f"{pid} of {site.name}"


def freeze_worker(rig: Rig, dice: random.Random) -> str | None:
    site, seconds = dice.choice(rig.sites), dice.choice([1, 3, 6.8, 9])
    with site.lock:
        if not (pid := _aim(rig, site)):
            return None
        _signal(pid, signal.SIGSTOP)
        rig.stopping.wait(seconds)
        site.signal_all(signal.SIGCONT)
    return f"{pid} of {site.name} for {seconds} s"


def kill_supervisor(rig: Rig, dice: random.Random) -> str | None:
    site, with_workers = dice.choice(rig.sites), dice.random() < 0.6
    with site.lock:
        if not _aim(rig, site):
            return None
        if with_workers:
            site.signal_all(signal.SIGKILL)
        else:
            _signal(site.pid, signal.SIGKILL)
            rig.stopping.wait(1)
    return f"{site.name} {'with' if with_workers else 'without'} its workers"


def freeze_supervisor(rig: Rig, dice: random.Random) -> str | None:
    # On SQLite a frozen process keeps its locks, and nobody takes over: the others can only wait.
    site, seconds = dice.choice(rig.sites), dice.choice([3, 7.5, 11, 11] if rig.postgres else [1, 3, 8])
    with site.lock:
        if not _aim(rig, site, dice.choice(["payment", "payout"])):
            return None
        site.signal_all(signal.SIGSTOP)
        rig.stopping.wait(seconds)
        site.signal_all(signal.SIGCONT)
    return f"{site.name} with its workers for {seconds} s"


def detain_payouts(rig: Rig) -> None:
    """Slow payouts stay in their handler until `outlive_claim` has struck."""
    (rig.at_work / "stay-payout").touch()


def outlive_claim(rig: Rig, dice: random.Random) -> str | None:
    """Freeze a site inside a handler, and thaw it only once its claim has been taken over."""
    banks = {pid: site for site in rig.sites if site.bus == "bank" for pid in site.workers()}
    while not (pid := next((pid for pid in banks if _is_at_work(rig, pid, "payout")), None)):
        if rig.stopping.wait(0.02):
            return None
    banks[pid].signal_all(signal.SIGSTOP)
    known = f"select 1 from postroad.worker where pid = {pid}"
    while database.query(rig.url_of["bank"], known) and not rig.stopping.wait(0.5):
        pass
    (rig.at_work / "stay-payout").unlink()
    banks[pid].signal_all(signal.SIGCONT)
    while _is_at_work(rig, pid, "payout") and not rig.stopping.wait(0.05):
        pass
    return banks[pid].name


def _revive(rig: Rig) -> None:
    if rig.postgres:
        try:
            rig.postgres.start()
        except RuntimeError:  # it was on its way down, for want of space
            rig.postgres.start()


def crash_database(rig: Rig, dice: random.Random) -> str:
    seconds = dice.choice([0, 0, 2])
    with rig.lock("store"):
        _aim(rig, rig.sites[0], patience=1)
        rig.postgres.kill()
        rig.stopping.wait(seconds)
        _revive(rig)
    return f"down for {seconds} s"


def crash_broker(rig: Rig, dice: random.Random) -> str:
    with rig.lock("broker"):
        rig.broker.kill()
        rig.broker.start()
    return rig.setup


def fill_disk(rig: Rig, dice: random.Random) -> str | None:
    seconds = dice.choice([2, 4])
    with rig.lock("store"):
        try:
            with rig.disk.full(rig.store_writers):
                rig.stopping.wait(seconds)
        except PermissionError:  # a root that may neither mount nor limit another user's processes
            return None
        _revive(rig)
    return f"{rig.disk.method} for {seconds} s"


def _break_line(rig: Rig, proxy: Proxy, how: Callable[..., None], seconds: float) -> str:
    """New connections work again afterwards. Silenced ones stay silent, and nobody is told."""
    with rig.lock(proxy):
        if seconds:
            how(new=True)
            rig.stopping.wait(seconds)
        how(new=False)
    name = next((site.name for site in rig.sites if site.proxy is proxy), "the senders")
    return f"{rig.setup if proxy is rig.broker_proxy else name}, new connections too for {seconds} s"


def _store_line(rig: Rig, dice: random.Random) -> Proxy:
    proxy = dice.choice(rig.store_proxies)
    for site in rig.sites:
        if site.proxy is proxy:
            _aim(rig, site, "payment")
    return proxy


def cut_store(rig: Rig, dice: random.Random) -> str:
    proxy = _store_line(rig, dice)
    return _break_line(rig, proxy, proxy.cut, dice.choice([0, 0, 2, 9]))


def silence_store(rig: Rig, dice: random.Random) -> str:
    proxy = _store_line(rig, dice)
    return _break_line(rig, proxy, proxy.silence, dice.choice([0, 0, 2, 9]))


def cut_broker(rig: Rig, dice: random.Random) -> str:
    return _break_line(rig, rig.broker_proxy, rig.broker_proxy.cut, dice.choice([0, 0, 2]))


def silence_broker(rig: Rig, dice: random.Random) -> str:
    return _break_line(rig, rig.broker_proxy, rig.broker_proxy.silence, dice.choice([0, 2]))


def skew_clock(rig: Rig, dice: random.Random) -> str:
    clock = dice.choice(rig.clocks)
    with rig.lock(clock):
        if rig.postgres:  # past the workload's timeouts, which must follow the store's clock
            clock.set(dice.choice([-1, 1]) * dice.choice([30, 3000, 3 * DAY]))
        else:  # this is the store's clock, and whatever is due waits out a step back
            clock.set(clock.offset + dice.choice([-5, -2, 30, 600]))
    return f"{clock.name} to {clock.offset:+} s"


Fault = Callable[[Rig, random.Random], str | None]

_ANYWHERE = {kill_worker: 5, freeze_worker: 3, kill_supervisor: 2, freeze_supervisor: 2}
_ANYWHERE |= {fill_disk: 2, skew_clock: 2}
_ON_POSTGRES = _ANYWHERE | {crash_database: 2, cut_store: 4, silence_store: 3}
_WITH_BROKER = _ON_POSTGRES | {crash_broker: 2, cut_broker: 3, silence_broker: 1}
WEIGHTS = {"sqlite": _ANYWHERE, "postgres": _ON_POSTGRES, "rabbitmq": _WITH_BROKER, "kafka": _WITH_BROKER}


class Planned(NamedTuple):
    at: float
    fault: Fault
    seed: str


def schedule(setup: str, seed: str, count: int, seconds: float) -> list[Planned]:
    """Every kind comes once before any comes twice, and the rest are dealt from a shuffled pack."""
    dice, weights = random.Random(seed), WEIGHTS[setup]
    faults = dice.sample(list(weights), len(weights))
    pack = [fault for fault, weight in weights.items() for _ in range(weight)]
    while len(faults) < count:
        faults += dice.sample(pack, len(pack))
    times = sorted(dice.uniform(0.05, 0.95) * seconds for _ in range(count))
    return [Planned(at, faults[number], f"{seed} {number}") for number, at in enumerate(times)]
