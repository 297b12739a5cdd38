"""Answers an orchestrator's probes for a supervisor. It tells nothing else, so it needs no token."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from postroad.supervisor.sockets import listen
from postroad.supervisor.supervisor import Supervisor
from postroad.telemetry.logs import log


@contextmanager
def answering_probes(supervisor: Supervisor, host: str, port: int) -> Iterator[None]:
    checks = {"/healthz": supervisor.why_unhealthy, "/readyz": supervisor.why_unready}

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def handle(self) -> None:
            with suppress(ConnectionError):  # the prober has given up
                super().handle()

        def do_GET(self) -> None:
            check = checks.get(self.path.partition("?")[0])
            problem = check() if check else "ask for /healthz or /readyz"
            self.send_response(404 if check is None else 503 if problem else 200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(f"{problem or 'ok'}\n".encode())

        do_HEAD = do_GET

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer((host, port), Probe, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listen(host, port)
        log.info("answering /healthz and /readyz on port %d", server.socket.getsockname()[1])
        threading.Thread(target=server.serve_forever, args=(0.1,), name="probes", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
