"""PostgreSQL that can fail over. Its primary moves between two ports, and a direct URL lists both."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from servers import Postgres
from servers.base import HOST, TIMEOUT, Folder, free_port
from servers.standby import Standby

from torture.database import query
from torture.service import children

# Row-level security and the connection limit do not apply to a superuser, so the application is not one.
APPLICATION = "app"

_SETTINGS = {
    "max_connections": 130,
    "max_wal_size": "128MB",  # for quick recovery, and a small tmpfs
    "wal_keep_size": "256MB",  # so that a new standby can catch up
}


class Replicated:
    def __init__(self, folder: Path, binaries: Folder) -> None:
        self._folder = folder
        self._binaries = binaries
        self.primary = Postgres(binaries, _SETTINGS)
        self._ports = self.primary.port, free_port()

    def __enter__(self) -> "Replicated":
        with _temporary_files_in(self._folder):
            self.primary.__enter__()
        query(self.primary.url, f"create role {APPLICATION} login")
        return self

    def __exit__(self, *_: object) -> None:
        self.primary.__exit__()

    def create_database(self) -> str:
        """Returns its name."""
        name = self.primary.create_database().rpartition("/")[2]
        query(self.primary.url, f"alter database {name} owner to {APPLICATION}")
        return name

    def url(self, database: str, user: str = APPLICATION) -> str:
        hosts = ",".join(f"{HOST}:{port}" for port in self._ports)
        return f"postgresql://{user}@{hosts}/{database}?target_session_attrs=read-write"

    def pids(self) -> list[int]:
        pid = int((self.primary.folder / "data/postmaster.pid").read_text().split()[0])
        return [pid, *children(pid)]

    def restart(self) -> None:
        try:
            self.primary.start()
        except RuntimeError:  # the server was still shutting down after it ran out of space
            self.primary.start()

    def start_standby(self) -> Standby:
        """Returns once the standby has every commit, and the primary confirms none without it."""
        standby = Standby(self.primary, self._binaries, _SETTINGS)
        [standby.port] = set(self._ports) - {self.primary.port}
        with _temporary_files_in(self._folder):
            standby.__enter__()
        try:
            standby.make_synchronous()
            self._await_standby("sync_state = 'sync'")
            [(written,)] = query(self.primary.url, "select pg_current_wal_lsn()::text")
            self._await_standby(f"replay_lsn >= '{written}'")
        except BaseException:
            standby.__exit__()
            raise
        return standby

    def _await_standby(self, condition: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not query(self.primary.url, f"select 1 from pg_stat_replication where {condition}"):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the standby never had {condition}")
            time.sleep(0.1)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual
