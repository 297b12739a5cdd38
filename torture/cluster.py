"""One set-up's servers, proxies and services."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from servers import Kafka, Proxy, RabbitMQ, Server
from servers.base import HOST, TIMEOUT

from torture import database
from torture.clock import Clock
from torture.disk import Disk
from torture.plan import Plan
from torture.postgres import APPLICATION, Replicated
from torture.service import Service


class Cluster:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan = plan
        self.folder = folder
        self.markers = folder / "markers"
        self.postgres: Replicated | None = None
        self.broker: Server | None = None
        self.broker_proxy: Proxy | None = None
        self.store_proxies: list[Proxy] = []
        self.services: list[Service] = []
        self.clocks: list[Clock] = []
        self.stopping = threading.Event()
        self._locks: dict[object, threading.Lock] = {}

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self.markers.mkdir(parents=True)
            self.disk = self._stack.enter_context(Disk(self.folder / "disk"))
            self._start_broker()
            self._start_store()
            for number, (bus, workers) in enumerate(self.plan.services, 1):
                env, proxy = self.environment(bus)
                service = Service(bus, workers, env, self.folder / f"{bus}-{number}.log", proxy)
                self.services.append(self._stack.enter_context(closing(service)))
            self._await_services()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_broker(self) -> None:
        if self.plan.broker:
            self.broker = Kafka() if self.plan.broker == "kafka" else RabbitMQ(binaries=self.plan.binaries)
            self.broker_proxy = proxy = Proxy(self.broker)
            if isinstance(self.broker, Kafka):
                proxy.server_port = self.broker.add_listener("PROXIED", "PLAINTEXT", proxy.port)
            self._stack.enter_context(self.broker)
            self._stack.enter_context(proxy)

    def _start_store(self) -> None:
        """`url_of` is each bus's store for the application, and `admin_url_of` for the campaign."""
        if self.plan.setup == "sqlite":
            self.url_of = dict.fromkeys(("shop", "bank"), f"sqlite:///{self.disk.folder / 'store.db'}")
            self.admin_url_of = self.url_of
        else:
            self.postgres = server = self._stack.enter_context(
                Replicated(self.disk.folder, self.plan.binaries)
            )
            shop = server.create_database()
            self._databases = {"shop": shop, "bank": server.create_database() if self.broker else shop}
            self.url_of = {bus: server.url(name) for bus, name in self._databases.items()}
            self.admin_url_of = {bus: server.url(name, "postgres") for bus, name in self._databases.items()}
        self.admin_urls = list(dict.fromkeys(self.admin_url_of.values()))
        for url in set(self.url_of.values()):
            database.create_tables(url)

    def environment(self, bus: str) -> tuple[dict[str, str], Proxy | None]:
        """Give a process its own proxy and clock. On SQLite there is no proxy, and all share one clock."""
        url, proxy = self.url_of[bus], None
        if self.postgres:
            proxy = self._stack.enter_context(Proxy(self.postgres.primary))
            self.store_proxies.append(proxy)
            url = f"postgresql://{APPLICATION}@{HOST}:{proxy.port}/{self._databases[bus]}"
        if self.postgres or not self.clocks:
            self.clocks.append(Clock(self.folder / f"clock-{len(self.clocks) + 1}"))
        env = {
            "POSTROAD_STORE": url,
            "POSTROAD_BROKER": self.broker_proxy.url if self.broker_proxy else "",
            "TORTURE_MARKERS": str(self.markers),
            "TORTURE_PLANT": self.plan.plant or "",
        }
        return env | self.clocks[-1].environment(), proxy

    def _await_services(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        for service in self.services:
            while not service.has_been_ready:
                if service.has_ended or time.monotonic() > deadline:
                    raise RuntimeError(f"{service.name} did not start:\n{service.log.read_text()[-3000:]}")
                time.sleep(0.1)

    def lock(self, target: object) -> threading.Lock:
        """Faults may overlap, but this lock serializes the faults on one target."""
        return self._locks.setdefault(target, threading.Lock())

    @contextmanager
    def disturbing(self, service: Service | None, lasting: float = 0) -> Iterator[None]:
        """Tell the checker that a service's runs may be interrupted, or with None that anyone's may.

        `lasting` is for how many seconds afterwards a run may still meet a broken connection.
        """
        since = time.monotonic()
        yield
        with (self.folder / "disturbances.jsonl").open("a") as log:
            log.write(json.dumps([since, time.monotonic() + lasting, service and service.name]) + "\n")

    def store_time(self) -> float:
        return time.time() + (0 if self.postgres else self.clocks[0].offset)

    def store_writers(self) -> list[int]:
        if self.postgres:
            return self.postgres.pids()
        return [pid for service in self.services for pid in (service.pid, *service.workers())]
