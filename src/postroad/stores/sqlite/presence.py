"""On SQLite a worker is alive while it holds a file lock. A heartbeat could not get past a long write."""

from postroad.stores.presence import Presence
from postroad.stores.queues import workers
from postroad.stores.sqlite.database import Database
from postroad.stores.sqlite.locks import close_lock, lock_folder, open_lock, try_lock


class FileLocks(Presence):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: dict[int, int] = {}

    def join(self, worker: int, bus: str, pid: int) -> None:
        if worker not in self._held:
            self._held[worker] = open_lock(lock_folder(self._database.address) / str(worker))
            try_lock(self._held[worker])
        with self._database.writing() as sql:
            workers.register(sql, worker, bus, pid)

    def leave(self, worker: int) -> None:
        if worker in self._held:
            close_lock(self._held.pop(worker))

    def heartbeat(self, bus: str, pids: dict[int, int]) -> None:
        pass

    def stalled_workers(self) -> list[int]:
        with self._database.reading() as sql:
            return [worker for (worker,) in sql(workers.QUERIES.known) if not self._is_alive(worker)]

    def _is_alive(self, worker: int) -> bool:
        file = open_lock(lock_folder(self._database.address) / str(worker))
        try:
            return not try_lock(file)
        finally:
            close_lock(file)

    def terminate(self, worker: int, claim: int | None = None) -> None:
        # Its transaction ended with its process.
        if claim is None:
            (lock_folder(self._database.address) / str(worker)).unlink(missing_ok=True)
            self.leave(worker)
