"""On PostgreSQL a worker is alive while its supervisor's heartbeats keep coming."""

import math
import time

from postroad.core.errors import StoreUnavailable
from postroad.stores.postgres.database import Database, session, transaction_name
from postroad.stores.presence import LEASE, Presence
from postroad.stores.queues import workers

_HEARTBEAT_TIMEOUT = 2.5  # This leaves time to retry on a new connection within the lease.

_STALLED = f"""
    select id from ({workers.QUERIES.known}) as known
    where id not in (select id from postroad.worker where seen_at > postroad.now() - :lease)
        and pg_postmaster_start_time() < now() - make_interval(secs => :lease)
"""


class Heartbeats(Presence):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_outage = -math.inf

    def join(self, worker: int, bus: str, pid: int) -> None:
        self.heartbeat(bus, {worker: pid})

    def heartbeat(self, bus: str, pids: dict[int, int]) -> None:
        try:
            with self._database.connection(_HEARTBEAT_TIMEOUT, is_urgent=True) as connection:
                for worker, pid in pids.items():
                    workers.register(session(connection), worker, bus, pid)
        except StoreUnavailable:
            self._last_outage = time.monotonic()
            raise

    def stalled_workers(self) -> list[int]:
        # After an outage everyone's heartbeat is old, so the other workers get one lease to reconnect.
        if time.monotonic() < self._last_outage + LEASE:
            return []
        with self._database.connection() as connection:
            return [worker for (worker,) in session(connection)(_STALLED, lease=LEASE)]

    def terminate(self, worker: int, claim: int | None = None) -> None:
        self._database.terminate(transaction_name(worker, claim))
