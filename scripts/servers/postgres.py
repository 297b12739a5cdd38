"""PostgreSQL from the machine's own binaries, with durable commits."""

import os
import secrets
import signal
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from servers.base import HOST, Command, Folder, Server, find_program


class Postgres(Server):
    refuses_root = True
    stop_signal = signal.SIGINT
    # Ends every backend with no checkpoint, so the next start recovers from the log. SIGKILL
    # would miss the backends, which have process groups of their own.
    crash_signal = signal.SIGQUIT

    def __init__(self, binaries: Folder = None, settings: Mapping[str, object] = {}) -> None:
        """`binaries` is a folder that has initdb. It defaults to POSTROAD_TEST_POSTGRES_BIN."""
        super().__init__()
        self._settings = settings
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: -float(p.parent.name))
        chosen = binaries or os.environ.get("POSTROAD_TEST_POSTGRES_BIN")
        initdb = find_program("initdb", *versions, chosen=chosen, install="apt-get install postgresql")
        self._programs = initdb.resolve().parent

    @property
    def url(self) -> str:
        return self._url_of("postgres")

    def create_database(self) -> str:
        """Make an empty database, and return its URL."""
        name = f"db_{secrets.token_hex(6)}"
        self._execute(f"create database {name}")
        return self._url_of(name)

    def drop_database(self, url: str) -> None:
        self._execute(f"drop database if exists {urlsplit(url).path[1:]} with (force)")

    def _url_of(self, database: str) -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def _execute(self, statement: str) -> None:
        self._run(self._programs / "psql", "--no-psqlrc", "--command", statement, self.url)

    def _prepare(self) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run(self._programs / "initdb", *options, "data")

    def _command(self) -> Command:
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on",
            **self._settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [self._programs / "postgres", "-D", "data", *options]

    def _is_ready(self) -> bool:
        try:
            self._execute("select")
        except RuntimeError:
            return False
        return True
