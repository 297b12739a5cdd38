"""`postroad run`."""

import signal
from contextlib import ExitStack
from enum import StrEnum
from typing import Annotated

import typer

from postroad.cli.loading import Loader
from postroad.cli.logs import LogFormat
from postroad.cli.parameters import BrokerUrl, JsonLogs, StoreUrl, Target
from postroad.engine.supervisor import GRACE, Supervisor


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
        float, typer.Option(min=0, help="Seconds that handlers get to finish at a stop.")
    ] = GRACE,
    as_json: JsonLogs = False,
    log_level: LogLevel = LogLevel.info,
    health_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Answer /healthz and /readyz on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address for those to listen on.")] = "127.0.0.1",
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Run the bus's handlers, and restart any worker that dies."""
    loader = Loader(target, store, LogFormat.json if as_json else LogFormat.text, log_level.value, broker)
    supervisor = Supervisor(loader, workers, grace)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: supervisor.stop())
    with ExitStack() as stack:
        if health_port is not None:
            from postroad.engine.health import answering_probes

            stack.enter_context(answering_probes(supervisor, health_host, health_port))
        supervisor.run(until_idle)
