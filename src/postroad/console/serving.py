"""Serves a console with Uvicorn."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from postroad.console.application import Console
from postroad.supervisor.sockets import listen


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_of(app: ASGIApp) -> uvicorn.Server:
    # No access log, since the sign-in URL holds the token.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=1
    )
    return uvicorn.Server(config)


@contextmanager
def on_thread(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    server = server_of(app)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)


@contextmanager
def serving(console: Console, port: int = 0) -> Iterator[str]:
    """Serve a console on `127.0.0.1` from a background thread, for the duration of a `with` block.

    Args:
        console: The console to serve.
        port: The port to listen on. 0 picks a free port.

    Yields:
        The sign-in URL.

    Raises:
        PostroadError: The port cannot be opened.
    """
    with listen("127.0.0.1", port) as listener, on_thread(console, listener):
        yield console.sign_in_url(address_of(listener))
