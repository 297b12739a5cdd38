"""Each function injects one fault and later ends it. It returns its target, or None if it found none."""

import os
import random
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from itertools import count
from typing import NamedTuple

from servers import Proxy

from torture import database
from torture.cluster import Cluster
from torture.service import Service

DAY = 86_400

# A worker learns that an idle connection is broken only by using it, and closes it after 10 idle seconds.
_IDLE_CONNECTIONS = 11

_releases = count(2)


def _is_in_handler(cluster: Cluster, pid: int, kind: str = "*") -> bool:
    return any(cluster.markers.glob(f"{pid}-{kind}-*"))


def _pick_worker(cluster: Cluster, service: Service, kind: str = "*", timeout: float = 2) -> int | None:
    """Return a worker that is inside a handler, or any worker once `timeout` has passed."""
    deadline = time.monotonic() + timeout
    while not (workers := service.workers()):
        if service.has_ended or cluster.stopping.wait(0.2):
            return None
    while service.bus == "bank" and time.monotonic() < deadline and not cluster.stopping.wait(0.01):
        if busy := [pid for pid in workers if _is_in_handler(cluster, pid, kind)]:
            return busy[0]
    return next(iter(service.workers()), None)


def _signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_worker(cluster: Cluster, rng: random.Random) -> str | None:
    service = rng.choice(cluster.services)
    with service.lock:
        if not (pid := _pick_worker(cluster, service)):
            return None
        with cluster.disturbing(service, lasting=1):
            _signal(pid, signal.SIGKILL)
    return f"{pid} of {service.name}"


def freeze_worker(cluster: Cluster, rng: random.Random) -> str | None:
    service, seconds = rng.choice(cluster.services), rng.choice([1, 3, 6.8, 9])
    with service.lock:
        if not (pid := _pick_worker(cluster, service)):
            return None
        with cluster.disturbing(service, lasting=1):
            _signal(pid, signal.SIGSTOP)
            cluster.stopping.wait(seconds)
            service.signal_all(signal.SIGCONT)
    return f"{pid} of {service.name} for {seconds} s"


def kill_supervisor(cluster: Cluster, rng: random.Random) -> str | None:
    service, with_workers = rng.choice(cluster.services), rng.random() < 0.6
    with service.lock:
        if not _pick_worker(cluster, service):
            return None
        with cluster.disturbing(service, lasting=2):
            if with_workers:
                service.signal_all(signal.SIGKILL)
            else:
                _signal(service.pid, signal.SIGKILL)
                cluster.stopping.wait(1)
    return f"{service.name} {'with' if with_workers else 'without'} its workers"


def freeze_supervisor(cluster: Cluster, rng: random.Random) -> str | None:
    # On SQLite a frozen process keeps its locks, and nobody takes over: the others can only wait.
    service, seconds = (
        rng.choice(cluster.services),
        rng.choice([3, 7.5, 11, 11] if cluster.postgres else [1, 3, 8]),
    )
    with service.lock:
        if not _pick_worker(cluster, service, rng.choice(["payment", "payout"])):
            return None
        with cluster.disturbing(service, lasting=2):
            service.signal_all(signal.SIGSTOP)
            cluster.stopping.wait(seconds)
            service.signal_all(signal.SIGCONT)
    return f"{service.name} with its workers for {seconds} s"


def deploy(cluster: Cluster, rng: random.Random) -> str:
    """A rolling deploy. The new release has a higher workflow version, and another `batch=`."""
    bus = rng.choice(["bank", "shop"])
    with cluster.lock("deploy"):
        release = next(_releases)
        for service in cluster.services:
            if service.bus == bus:
                with service.lock:
                    service.deploy(release)
    return f"release {release} of the {bus}"


def block_payouts(cluster: Cluster) -> None:
    """Slow payouts stay in their handler until `outlive_claim` releases them."""
    (cluster.markers / "stay-payout").touch()


def outlive_claim(cluster: Cluster, rng: random.Random) -> str | None:
    """Freeze a service inside a handler, and resume it only once its claim has been taken over."""
    banks = {
        pid: service for service in cluster.services if service.bus == "bank" for pid in service.workers()
    }
    while not (pid := next((pid for pid in banks if _is_in_handler(cluster, pid, "payout")), None)):
        if cluster.stopping.wait(0.02):
            return None
    banks[pid].signal_all(signal.SIGSTOP)
    known = f"select 1 from postroad.worker where pid = {pid}"
    while database.query(cluster.admin_url_of["bank"], known) and not cluster.stopping.wait(0.5):
        pass
    (cluster.markers / "stay-payout").unlink()
    banks[pid].signal_all(signal.SIGCONT)
    while _is_in_handler(cluster, pid, "payout") and not cluster.stopping.wait(0.05):
        pass
    return banks[pid].name


def crash_database(cluster: Cluster, rng: random.Random) -> str:
    seconds = rng.choice([0, 0, 2])
    with cluster.lock("store"):
        _pick_worker(cluster, cluster.services[0], timeout=1)
        with cluster.disturbing(None, _IDLE_CONNECTIONS):
            cluster.postgres.primary.kill()
            cluster.stopping.wait(seconds)
            cluster.postgres.restart()
    return f"down for {seconds} s"


def fail_over(cluster: Cluster, rng: random.Random) -> str:
    """The primary crashes for good. Its address then leads to a standby, which is promoted a little later."""
    postgres, seconds = cluster.postgres, rng.choice([0, 2])
    with cluster.lock("store"):
        standby = postgres.start_standby()
        _pick_worker(cluster, cluster.services[0], timeout=1)
        with cluster.disturbing(None, _IDLE_CONNECTIONS):
            old, postgres.primary = postgres.primary, standby
            old.__exit__()
            for proxy in cluster.store_proxies:
                proxy.server_port = standby.port
            cluster.stopping.wait(seconds)
            standby.promote()
    return f"promoted after {seconds} s"


def hold_snapshot(cluster: Cluster, rng: random.Random) -> str | None:
    """As `pg_dump` or a long report does. It gives no message a reason to run again."""
    url, seconds = rng.choice(cluster.admin_urls), rng.choice([5, 20, 60])
    try:
        with closing(database.connect(url)) as db:
            db.execute("set transaction isolation level repeatable read" if cluster.postgres else "begin")
            db.execute("select count(*) from balance").fetchall()
            cluster.stopping.wait(min(seconds, cluster.plan.seconds / 3))
    except database.ERRORS:
        return None
    return f"for {seconds} s"


def exhaust_connections(cluster: Cluster, rng: random.Random) -> str:
    """Another client takes every connection that is or comes free, and one service has to reconnect."""
    service, seconds = rng.choice(cluster.services), rng.choice([2, 5, 9])
    with cluster.lock("store"), ExitStack() as taken:

        def take_all() -> None:
            with suppress(*database.ERRORS):
                while True:
                    taken.enter_context(closing(database.connect(cluster.url_of["bank"])))

        take_all()
        with cluster.lock(service.proxy), cluster.disturbing(service, _IDLE_CONNECTIONS):
            service.proxy.cut(new=True)
            cluster.stopping.wait(0.2)
            take_all()
            service.proxy.cut(new=False)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and not cluster.stopping.wait(0.2):
                take_all()
    return f"{service.name} for {seconds} s"


def crash_broker(cluster: Cluster, rng: random.Random) -> str:
    with cluster.lock("broker"):
        cluster.broker.kill()
        cluster.broker.start()
    return cluster.plan.broker


def fill_disk(cluster: Cluster, rng: random.Random) -> str | None:
    seconds = rng.choice([2, 4])
    with cluster.lock("store"), cluster.disturbing(None, _IDLE_CONNECTIONS if cluster.postgres else 0):
        try:
            with cluster.disk.full(cluster.store_writers):
                cluster.stopping.wait(seconds)
        except PermissionError:  # a root that may neither mount nor limit another user's processes
            return None
        if cluster.postgres:
            cluster.postgres.restart()
    return f"{cluster.disk.method} for {seconds} s"


def _break_connections(cluster: Cluster, proxy: Proxy, how: Callable[..., None], seconds: float) -> str:
    """New connections work again afterwards. Silenced connections stay silent, and neither end is told."""
    service = next((each for each in cluster.services if each.proxy is proxy), None)
    with cluster.lock(proxy), cluster.disturbing(service, _IDLE_CONNECTIONS) if service else nullcontext():
        if seconds:
            how(new=True)
            cluster.stopping.wait(seconds)
        how(new=False)
    other = cluster.plan.broker if proxy is cluster.broker_proxy else "the senders"
    return f"{service.name if service else other}, new connections too for {seconds} s"


def _pick_store_proxy(cluster: Cluster, rng: random.Random) -> Proxy:
    proxy = rng.choice(cluster.store_proxies)
    for service in cluster.services:
        if service.proxy is proxy:
            _pick_worker(cluster, service, "payment")
    return proxy


def cut_store(cluster: Cluster, rng: random.Random) -> str:
    proxy = _pick_store_proxy(cluster, rng)
    return _break_connections(cluster, proxy, proxy.cut, rng.choice([0, 0, 2, 9]))


def silence_store(cluster: Cluster, rng: random.Random) -> str:
    proxy = _pick_store_proxy(cluster, rng)
    return _break_connections(cluster, proxy, proxy.silence, rng.choice([0, 0, 2, 9]))


def cut_broker(cluster: Cluster, rng: random.Random) -> str:
    return _break_connections(cluster, cluster.broker_proxy, cluster.broker_proxy.cut, rng.choice([0, 0, 2]))


def silence_broker(cluster: Cluster, rng: random.Random) -> str:
    return _break_connections(cluster, cluster.broker_proxy, cluster.broker_proxy.silence, rng.choice([0, 2]))


def skew_clock(cluster: Cluster, rng: random.Random) -> str:
    clock = rng.choice(cluster.clocks)
    with cluster.lock(clock):
        if cluster.postgres:  # three days is past the workload's timeouts, which must use the store's clock
            clock.set(rng.choice([-1, 1]) * rng.choice([30, 3000, 3 * DAY]))
        else:  # on SQLite this is the store's clock, so a step back delays all scheduled work
            clock.set(clock.offset + rng.choice([-5, -2, 30, 600]))
    return f"{clock.name} to {clock.offset:+} s"


Fault = Callable[[Cluster, random.Random], str | None]

_ANYWHERE = {kill_worker: 5, freeze_worker: 3, kill_supervisor: 2, freeze_supervisor: 2}
_ANYWHERE |= {fill_disk: 2, skew_clock: 2, hold_snapshot: 2, deploy: 2}
_ON_POSTGRES = _ANYWHERE | {crash_database: 2, cut_store: 4, silence_store: 3}
_ON_POSTGRES |= {fail_over: 1, exhaust_connections: 2}
_WITH_BROKER = _ON_POSTGRES | {crash_broker: 2, cut_broker: 3, silence_broker: 1}
WEIGHTS = {"sqlite": _ANYWHERE, "postgres": _ON_POSTGRES}
WEIGHTS |= dict.fromkeys(["rabbitmq", "kafka", "newest"], _WITH_BROKER)


class Planned(NamedTuple):
    at: float
    fault: Fault
    seed: str


def schedule(setup: str, seed: str, count: int, seconds: float) -> list[Planned]:
    """Every kind of fault comes once before any comes twice. The rest are drawn by weight."""
    rng, weights = random.Random(seed), WEIGHTS[setup]
    faults = rng.sample(list(weights), len(weights))
    weighted = [fault for fault, weight in weights.items() for _ in range(weight)]
    while len(faults) < count:
        faults += rng.sample(weighted, len(weighted))
    times = sorted(rng.uniform(0.05, 0.95) * seconds for _ in range(count))
    return [Planned(at, faults[number], f"{seed} {number}") for number, at in enumerate(times)]
