"""Tells a slow statement from a connection that has gone silent, by asking the server over a new one."""

import threading
import time
from contextlib import closing, suppress

import psycopg

from postroad.core.address import Address
from postroad.drivers.protocol import STATEMENT_TIMEOUT, SUSPICIOUS_SILENCE, Awaited
from postroad.drivers.psycopg import OwnConnection, connect

# Null if there is no such session. Another role's shows no state, and so counts as running.
_HAS_LONG_BEEN_IDLE = """
    select bool_and(coalesce(
        (state like 'idle%%' or wait_event = 'ClientRead') and wait_event is distinct from 'ClientWrite'
            and state_change < now() - make_interval(secs => %s),
        false
    ))
    from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid() and (pid = %s or application_name = %s)
"""

_asking = threading.Lock()  # one at a time, so that it takes a process only one more connection


def owes_no_answer(address: Address, awaited: Awaited, transaction: str | None = None) -> bool:
    """Whether the server is known not to be at work on what the client waits for.

    Behind a pooler the backend is unknown, and only the name of the `transaction` finds it.
    """
    if not _asking.acquire(timeout=SUSPICIOUS_SILENCE):
        return False
    try:
        return _ask(address, awaited, transaction)
    finally:
        _asking.release()


def _ask(address: Address, awaited: Awaited, transaction: str | None) -> bool:
    with suppress(psycopg.Error), closing(connect(address, OwnConnection, SUSPICIOUS_SILENCE)) as connection:
        asked = [SUSPICIOUS_SILENCE - 1, awaited.backend, transaction]
        [(is_idle,)] = connection.execute(_HAS_LONG_BEEN_IDLE, asked)
        if is_idle is None:  # it has ended, or is still in a pooler's queue
            return transaction is not None and time.monotonic() > awaited.since + STATEMENT_TIMEOUT
        return bool(is_idle)
    return False
