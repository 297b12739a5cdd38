"""`postroad console`."""

from contextlib import closing, suppress
from typing import Annotated

import typer

from postroad.cli.arguments import StoreUrls
from postroad.cli.loading import load_bus
from postroad.cli.logs import configure_logging
from postroad.cli.output import print_stderr
from postroad.supervisor.sockets import listen


def console(
    target: Annotated[
        str | None, typer.Argument(metavar="[APP:BUS]", help="The application, which dry runs need.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8470,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name to accept. Repeatable.")
    ] = None,
    store: StoreUrls = None,
) -> None:
    """Serve the web console and /metrics. The first line printed is the sign-in URL."""
    from postroad.console.application import Console, Source
    from postroad.console.serving import address_of, server_of

    first, *others = store or [""]  # The first stands in for the application's own store.
    sources: list[Source] = [load_bus(target, first or None) if target else first or None, *others]
    hosts = [*(allow_host or ()), *([] if host in ("0.0.0.0", "::") else [host])]
    with closing(Console(sources, hosts=hosts)) as web, listen(host, port) as listener:
        address = address_of(listener)
        is_named, is_read_only_named = web.has_named_tokens  # Such a token is one person's secret.
        print(address if is_named else web.sign_in_url(address), flush=True)
        if not is_read_only_named:
            print_stderr(f"Read-only: {web.sign_in_url(address, read_only=True)}")
        configure_logging(as_json=False, level="warning")
        with suppress(KeyboardInterrupt):
            server_of(web).run([listener])
