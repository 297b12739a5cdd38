"""`postroad run`."""

from enum import StrEnum
from typing import Annotated

import typer

from postroad.cli.arguments import BrokerUrl, JsonLogs, StoreUrl, Target
from postroad.cli.loading import Loader
from postroad.cli.reloading import run_with_reload
from postroad.cli.service import Service
from postroad.core.errors import DeclarationError
from postroad.worker.connections import MAX_CONNECTIONS
from postroad.worker.pipe import GRACE, MAX_BYTES, Limits

_RELOAD_GRACE = 0.5  # seconds


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def run(
    target: Target,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Worker processes.")] = 1,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Run only these subscriptions. * is a wildcard.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option("--except", metavar="NAMES", help="Leave these to other workers.")
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file in this folder changes.")
    ] = False,
    inline: Annotated[
        bool, typer.Option("--inline", help="For debuggers: one process, one run at a time, no timeouts.")
    ] = False,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once nothing is ready, running or awaiting a retry.")
    ] = False,
    grace: Annotated[
        float | None,
        typer.Option(min=0, help=f"Seconds that handlers get to finish at shutdown. Default: {GRACE:g}."),
    ] = None,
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
    log_level: Annotated[
        LogLevel | None, typer.Option(help="Default: the application's own, or info.")
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Answer /healthz and /readyz on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address for the health probes.")] = "127.0.0.1",
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Run the bus's handlers, and restart any worker that dies."""
    if inline and workers > 1:
        raise DeclarationError("--inline runs the handlers in this one process: leave --workers out")
    level = log_level and log_level.value
    service = Service(
        Loader(target, store, as_json, level, broker, _names(only), _names(exclude)),
        Limits((_RELOAD_GRACE if reload else GRACE) if grace is None else grace, max_connections, max_bytes),
        workers,
        inline,
        until_idle,
        None if health_port is None else (health_host, health_port),
    )
    if reload:
        run_with_reload(service)
    else:
        service.run()


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for each in given or () for name in each.split(",")]
