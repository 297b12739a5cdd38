"""Disconnects a handler's connection when the server's response is lost.

Otherwise only the handler's timeout would end the wait, which costs the message an attempt. After a
disconnect the driver raises its usual error for a lost connection, which is transient and costs none.
"""

import time
from collections.abc import Callable
from threading import Event

from postroad.drivers.protocol import PROBE_AFTER, PendingResponse
from postroad.telemetry.logs import log
from postroad.worker.executor import Executor

_INTERVAL = 0.5  # seconds
_MAX_BACKOFF = 30.0  # seconds between probes of one statement


def watch_connections(executors: Callable[[], list[Executor]], stop: Event) -> None:
    next_probes: dict[PendingResponse, float] = {}
    while not stop.wait(_INTERVAL):
        next_probes = _probe_overdue(executors(), next_probes)


def _probe_overdue(
    executors: list[Executor], earlier: dict[PendingResponse, float]
) -> dict[PendingResponse, float]:
    next_probes = {}
    for executor in executors:
        if pending := executor.transactions.pending_response():
            next_probes[pending] = earlier.get(pending, pending.since + PROBE_AFTER)
            if time.monotonic() >= next_probes[pending] and pending.is_socket_idle():
                _probe(executor, pending)
                now = time.monotonic()  # Each probe opens a connection, so back off for a slow statement.
                next_probes[pending] = now + min((now - pending.since) / 2, _MAX_BACKOFF)
    return next_probes


def _probe(executor: Executor, pending: PendingResponse) -> None:
    async def disconnect() -> None:
        if executor.transactions.pending_response() == pending and pending.is_socket_idle():
            name = executor.runner.subscription.name
            log.warning("%s: its connection to the store has gone silent; trying again on a new one", name)
            pending.disconnect()

    runtime = executor.runtime
    if runtime.store.is_response_lost(pending, runtime.worker, executor.token):
        # An async handler's loop may have read the response without delivering it yet, so check there.
        runtime.complete(executor.runner, disconnect())
