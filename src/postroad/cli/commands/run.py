"""`postroad run`."""

import signal
from contextlib import ExitStack
from enum import StrEnum
from typing import Annotated

import typer

from postroad.cli.arguments import BrokerUrl, JsonLogs, StoreUrl, Target
from postroad.cli.loading import Loader
from postroad.supervisor.supervisor import Supervisor
from postroad.worker.connections import MAX_CONNECTIONS, check_limit
from postroad.worker.pipe import GRACE, MAX_BYTES, Limits


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def run(
    target: Target,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Worker processes.")] = 1,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once nothing is ready, running or awaiting a retry.")
    ] = False,
    grace: Annotated[
        float, typer.Option(min=0, help="Seconds that handlers get to finish at shutdown.")
    ] = GRACE,
    max_connections: Annotated[
        int | None,
        typer.Option(
            help=f"Store connections per worker. Default: {MAX_CONNECTIONS}, or what concurrency= needs."
        ),
    ] = None,
    max_bytes: Annotated[
        int, typer.Option(min=1, help="Bytes of message bodies in flight per worker.")
    ] = MAX_BYTES,
    as_json: JsonLogs = False,
    log_level: LogLevel = LogLevel.info,
    health_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Answer /healthz and /readyz on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address for the health probes.")] = "127.0.0.1",
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Run the bus's handlers, and restart any worker that dies."""
    loader = Loader(target, store, as_json, log_level.value, broker)
    supervisor = Supervisor(loader, workers, Limits(grace, max_connections, max_bytes))
    check_limit(supervisor.store, max_connections)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: supervisor.stop())
    with ExitStack() as stack:
        if health_port is not None:
            from postroad.supervisor.health import answering_probes

            stack.enter_context(answering_probes(supervisor, health_host, health_port))
        supervisor.run(until_idle)
