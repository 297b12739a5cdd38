"""Tells a slow statement from a lost response, by asking the server over a new connection."""

import threading
import time
from contextlib import closing, suppress

import psycopg

from postroad.core.address import Address
from postroad.drivers.protocol import PROBE_AFTER, STATEMENT_TIMEOUT, PendingResponse
from postroad.drivers.psycopg import OwnConnection, connect

# The result is null if there is no such session. Another role's session hides its state, and counts as busy.
_HAS_LONG_BEEN_IDLE = """
    select bool_and(coalesce(
        (state like 'idle%%' or wait_event = 'ClientRead') and wait_event is distinct from 'ClientWrite'
            and state_change < now() - make_interval(secs => %s),
        false
    ))
    from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid() and (pid = %s or application_name = %s)
"""

_probing = threading.Lock()  # Probes run one at a time, so that a process needs only one extra connection.


def is_response_lost(address: Address, pending: PendingResponse, transaction: str | None = None) -> bool:
    """Whether the server is known not to be running the statement that the client waits for.

    Behind a pooler the backend's process id is unknown, so the session is found by its `transaction` name.
    """
    if not _probing.acquire(timeout=PROBE_AFTER):
        return False
    try:
        return _probe(address, pending, transaction)
    finally:
        _probing.release()


def _probe(address: Address, pending: PendingResponse, transaction: str | None) -> bool:
    with suppress(psycopg.Error), closing(connect(address, OwnConnection, PROBE_AFTER)) as connection:
        parameters = [PROBE_AFTER - 1, pending.backend, transaction]
        [(is_idle,)] = connection.execute(_HAS_LONG_BEEN_IDLE, parameters)
        if is_idle is None:  # The session has ended, or the request is still in a pooler's queue.
            return transaction is not None and time.monotonic() > pending.since + STATEMENT_TIMEOUT
        return bool(is_idle)
    return False
