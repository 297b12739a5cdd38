"""The servers and fresh databases that measurements run on."""

import os
import sqlite3
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import psycopg
from servers import Kafka, Postgres, RabbitMQ

from benchmarks import CHECKOUT
from benchmarks.delay import DelayProxy

ACCOUNTS = 1000


class Database:
    def __init__(self, url: str, connection: Any) -> None:
        self.url = self.direct_url = url  # `direct_url` and `connection` never go through a delay
        self.is_profiled = False
        self.is_sqlite = url.startswith("sqlite")
        self.connection = connection

    def execute(self, sql: str) -> list[Any]:
        cursor = self.connection.execute(sql.replace("postroad.", "postroad_") if self.is_sqlite else sql)
        return cursor.fetchall() if cursor.description else []

    def value(self, sql: str) -> Any:
        return self.execute(sql)[0][0]

    def checkpoint(self) -> None:
        """Flush the set-up's writes, so that the measurement does not pay for them."""
        for statement in ["pragma wal_checkpoint"] if self.is_sqlite else ["vacuum analyze", "checkpoint"]:
            self.execute(statement)

    def commits(self) -> int:
        """A counter of the transactions that have written, whether or not they were synced."""
        if not self.is_sqlite:
            return int(self.value("select txid_current()"))
        # Another process reads the file, because closing it here would drop this process's locks on it.
        index = f"{self.url.removeprefix('sqlite:///')}-shm"
        return struct.unpack_from("I", subprocess.check_output(["head", "-c", "12", index]), 8)[0]

    def environment(self, **more: str) -> dict[str, str]:
        return os.environ | {"POSTROAD_STORE": self.url, "PYTHONPATH": str(CHECKOUT)} | more


class Lab(ExitStack):
    def __init__(self, scale: float, is_profiled: bool = False) -> None:
        super().__init__()
        self._scale = scale
        self._is_profiled = is_profiled

    def scaled(self, count: int) -> int:
        return max(1, int(count * self._scale))

    @cached_property
    def postgres(self) -> Postgres:
        return self.enter_context(Postgres())

    @cached_property
    def network(self) -> DelayProxy:
        """It adds 1 ms each way, of which about a tenth is the time that the proxy takes to wake up."""
        return self.enter_context(DelayProxy(self.postgres, microseconds=900))

    @contextmanager
    def broker(self, name: str) -> Iterator[str]:
        """A broker runs only while a job needs it, because even an idle broker uses CPU time."""
        with RabbitMQ() if name == "rabbitmq" else Kafka(optimising=True) as server:
            yield server.url

    @contextmanager
    def database(self, store: str, accounts: int = ACCOUNTS) -> Iterator[Database]:
        """An empty database with a table of accounts. The store "remote" is PostgreSQL, 1 ms away."""
        with ExitStack() as stack:
            if store == "sqlite":
                file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bench.db")
                database = Database(f"sqlite:///{file}", stack.enter_context(closing(_open_sqlite(file))))
            else:
                url = self.postgres.create_database()
                stack.callback(self.postgres.drop_database, url)
                database = Database(url, stack.enter_context(psycopg.connect(url, autocommit=True)))
                if store == "remote":
                    database.url = self.network.url_for(url)
            database.is_profiled = self._is_profiled
            database.execute("create table account (id integer primary key, cents bigint not null)")
            database.execute(f"insert into account values {', '.join(f'({n}, 0)' for n in range(accounts))}")
            yield database


def _open_sqlite(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=60, isolation_level=None)
    connection.execute("pragma journal_mode = wal")
    return connection
