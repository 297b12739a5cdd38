"""Loads what a command works on: the bus that `app:bus` names, or the operations API of a store."""

import getpass
import importlib
import os
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from postroad.bus import Bus
from postroad.cli.logs import configure_logging
from postroad.core.errors import DeclarationError
from postroad.stores.protocol import Store
from postroad.worker.application import Application
from postroad.worker.selection import selected

if TYPE_CHECKING:
    from postroad.operations import Operations, Services

# Multiplies the limits at which counts stop. A command runs only once, so it can afford to count much
# further than a console page, which keeps refreshing.
COUNT_DEPTH = 30


def load_bus(target: str, store: str | None, broker: str | None = None) -> Bus:
    """Import the bus that `target` names. `store` and `broker` override the application's URLs."""
    module_name, _, attribute = target.partition(":")
    module_name = module_name.removesuffix(".py").replace("/", ".").lstrip(".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if store:
        os.environ["POSTROAD_STORE"] = store  # The application's own code and other buses read it too.
    if broker:
        os.environ["POSTROAD_BROKER"] = broker
    try:
        module = importlib.import_module(module_name or "?")
    except ModuleNotFoundError as error:
        if not f"{module_name or '?'}.".startswith(f"{error.name}."):
            raise
        raise DeclarationError(
            f"there is no module {module_name!r} here: name the bus as module:variable, such as app:bus"
        ) from None
    bus = getattr(module, attribute or "bus", None)
    if not isinstance(bus, Bus):
        buses = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, Bus)]
        remedy = f"try {' or '.join(buses)}" if buses else f"{module_name} has none: add bus = Bus('name')"
        raise DeclarationError(f"{target} is not a Bus: {remedy}")
    if store:
        bus.use_store(store)
    if broker:
        bus.use_broker(broker)
    return bus


@dataclass(frozen=True)
class Loader:
    """Loads the application, in the supervisor and again in each worker."""

    target: str
    store: str | None = None
    json_logs: bool = False
    log_level: str | None = None
    broker: str | None = None
    only: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def __call__(self) -> Application:
        bus = load_bus(self.target, self.store, self.broker)
        configure_logging(self.json_logs, self.log_level)
        return selected(bus.application(), self.only, self.exclude)


def open_operations(store: Store | str | None) -> "Operations":
    """Open the operations API. It records actions under the name `user@host`."""
    from postroad.operations import Operations  # Workers import this module too, and do not need it.

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return Operations(store, f"{user}@{socket.gethostname()}")


def open_services(stores: list[str] | None) -> "Services":
    from postroad.operations import Services

    return Services(stores or ())
