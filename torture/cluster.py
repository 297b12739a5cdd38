"""One set-up's servers, proxies and services."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from servers import Kafka, Postgres, Proxy, RabbitMQ, Server
from servers.base import TIMEOUT, Command

from torture import database
from torture.clock import Clock
from torture.disk import Disk
from torture.service import Service, children

SERVICES = [("bank", 1), ("bank", 1), ("shop", 2)]  # each supervisor's bus and workers


class _Postgres(Postgres):
    def _command(self) -> Command:
        return [*super()._command(), "--max_wal_size=128MB"]  # for quick recovery, and a small tmpfs

    def pids(self) -> list[int]:
        process = self._process
        return [process.pid, *children(process.pid)] if process and process.poll() is None else []


class Cluster:
    def __init__(self, setup: str, folder: Path) -> None:
        self.setup = setup
        self.folder = folder
        self.markers = folder / "markers"
        self.postgres: _Postgres | None = None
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
            for number, (bus, workers) in enumerate(SERVICES, 1):
                env, proxy = self.environment(bus)
                service = Service(bus, workers, env, self.folder / f"{bus}-{number}.log", proxy)
                self.services.append(self._stack.enter_context(closing(service)))
            self._await_services()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_broker(self) -> None:
        if self.setup in ("rabbitmq", "kafka"):
            self.broker = Kafka() if self.setup == "kafka" else RabbitMQ()
            self.broker_proxy = proxy = Proxy(self.broker)
            if isinstance(self.broker, Kafka):
                proxy.server_port = self.broker.add_listener("PROXIED", "PLAINTEXT", proxy.port)
            self._stack.enter_context(self.broker)
            self._stack.enter_context(proxy)

    def _start_store(self) -> None:
        if self.setup == "sqlite":
            shop = bank = f"sqlite:///{self.disk.folder / 'store.db'}"
        else:
            with _temporary_files_in(self.disk.folder):
                self.postgres = self._stack.enter_context(_Postgres())
            shop = self.postgres.url
            bank = self.postgres.create_database() if self.broker else shop
        self.url_of = {"shop": shop, "bank": bank}
        self.urls = list(dict.fromkeys(self.url_of.values()))
        for url in self.urls:
            database.create_tables(url)

    def environment(self, bus: str) -> tuple[dict[str, str], Proxy | None]:
        """Give a process its own proxy and clock. On SQLite there is no proxy, and all share one clock."""
        url, proxy = self.url_of[bus], None
        if self.postgres:
            proxy = self._stack.enter_context(Proxy(self.postgres))
            self.store_proxies.append(proxy)
            url = proxy.url_for(url)
        if self.postgres or not self.clocks:
            self.clocks.append(Clock(self.folder / f"clock-{len(self.clocks) + 1}"))
        broker = self.broker_proxy.url if self.broker_proxy else ""
        env = {"POSTROAD_STORE": url, "POSTROAD_BROKER": broker, "TORTURE_MARKERS": str(self.markers)}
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

    def store_writers(self) -> list[int]:
        if self.postgres:
            return self.postgres.pids()
        return [pid for service in self.services for pid in (service.pid, *service.workers())]


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual
