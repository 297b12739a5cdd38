"""`postroad serve`."""

from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.arguments import BrokerUrl, JsonLogs, StoreUrl, Target
from postroad.cli.loading import load_bus
from postroad.cli.logs import configure_logging
from postroad.core.errors import DeclarationError

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send


def serve(
    target: Target,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    as_json: JsonLogs = False,
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Serve the bus's HTTP sources. The handlers run in `postroad run`."""
    import uvicorn

    from postroad.endpoints import HttpSource

    bus = load_bus(target, store, broker)
    apis = HttpSource.of(bus)
    if not apis:
        raise DeclarationError(
            f"{target} has no HTTP source: declare HttpSource(bus, SomeMessage, token=...)"
        )
    by_channel = {channel: api for api in apis for channel in api.channels}
    if len(by_channel) < sum(len(api.channels) for api in apis):
        raise DeclarationError(
            f"two HTTP sources of {target} take one channel: mount them in an ASGI application of your own"
        )

    async def route(scope: "Scope", receive: "Receive", send: "Send") -> None:
        await by_channel.get(scope.get("path", "").strip("/"), apis[0])(scope, receive, send)

    bus.register()
    configure_logging(as_json, None)
    # No access log: a caller that puts its token in the URL by mistake would leave it there.
    uvicorn.run(route, host=host, port=port, log_config=None, access_log=False, server_header=False)
