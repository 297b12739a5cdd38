"""On SQLite a worker is alive while it holds a file lock. A heartbeat could not get past a long write."""

from typing import TYPE_CHECKING

from postroad.stores import workers
from postroad.stores.protocol import Presence
from postroad.stores.sqlite.gate import close_lock, lock_folder, open_lock, try_lock

if TYPE_CHECKING:
    from postroad.stores.sqlite.store import SqliteStore


class FileLocks(Presence):
    def __init__(self, store: "SqliteStore") -> None:
        self._store = store
        self._held: dict[int, int] = {}

    def join(self, worker: int, bus: str, pid: int) -> None:
        if worker not in self._held:
            self._held[worker] = open_lock(lock_folder(self._store.address) / str(worker))
            try_lock(self._held[worker])
        with self._store.writing() as sql:
            workers.register(sql, worker, bus, pid)

    def vouch(self, bus: str, pids: dict[int, int]) -> None:
        pass

    def absent(self) -> list[int]:
        with self._store.reading() as sql:
            return [worker for (worker,) in sql(workers.QUERIES.known) if not self._is_alive(worker)]

    def _is_alive(self, worker: int) -> bool:
        file = open_lock(lock_folder(self._store.address) / str(worker))
        try:
            return not try_lock(file)
        finally:
            close_lock(file)

    def expel(self, worker: int, claim: int | None = None) -> None:
        # Its transaction ended with its process.
        if claim is None:
            (lock_folder(self._store.address) / str(worker)).unlink(missing_ok=True)
            if worker in self._held:
                close_lock(self._held.pop(worker))
