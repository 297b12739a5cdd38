"""Sets the demo up in a temporary folder, and always removes that folder afterwards."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import ExitStack, closing

from postroad.console.serving import address_of
from postroad.core.address import Address
from postroad.operations import Operations
from postroad.supervisor.sockets import listen

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def launch(store: str | None, broker: str | None, seconds: float | None, kills: int | None) -> bool:
    """Returns whether the books balance."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _exit_once)
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="postroad-demo-"))
        store = Address.of(store or f"sqlite:///{folder}/retail.db").url
        with closing(Operations(store)):
            pass  # if the driver is missing, this raises an error that says how to install it
        portal = cleanup.enter_context(listen("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("POSTROAD_")]:
            del os.environ[name]
        os.environ.update(
            POSTROAD_STORE=store,
            POSTROAD_BROKER=broker or "",
            RETAIL_FOLDER=folder,
            RETAIL_SHORT_CLOCK="1",
            RETAIL_PORTAL_URL=address_of(portal),
            RETAIL_PORTAL_TOKEN=secrets.token_urlsafe(),
            no_proxy="127.0.0.1",
        )
        # These imports come late, because the application reads its settings when it is imported.
        from postroad.demo.simulation.run import Run
        from postroad.demo.simulation.view import report

        findings = Run(cleanup, store, portal).execute(seconds, kills)
    return report(findings)


def _exit_once(received: int, _: object) -> None:
    """Under `make` a signal arrives twice, and the second one would cut the clean-up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + received)
