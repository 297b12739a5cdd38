"""`postroad serve`."""

from typing import Annotated

import typer

from postroad.cli.arguments import BrokerUrl, JsonLogs, StoreUrl, Target
from postroad.cli.loading import load_bus
from postroad.cli.logs import configure_logging
from postroad.core.errors import DeclarationError


def serve(
    target: Target,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    as_json: JsonLogs = False,
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Serve the bus's HttpSource. The handlers run in `postroad run`."""
    import uvicorn

    from postroad.endpoints import HttpSource

    bus = load_bus(target, store, broker)
    apis = HttpSource.of(bus)
    if len(apis) != 1:
        raise DeclarationError(
            f"{target} has {len(apis)} HTTP sources, and this serves one: declare it as "
            "HttpSource(bus, SomeMessage, token=...), or mount several in an ASGI application of your own"
        )
    bus.register()
    configure_logging(as_json, None)
    # No access log: a caller that puts its token in the URL by mistake would leave it there.
    uvicorn.run(apis[0], host=host, port=port, log_config=None, access_log=False, server_header=False)
