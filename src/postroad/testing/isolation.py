"""Keeps a test away from the application's real store and broker."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from postroad.bus import Bus
from postroad.core.address import Address
from postroad.drivers import registry


@contextmanager
def environment(store: str) -> Iterator[None]:
    """Redirect the application's own code, and any bus that the harness was not given."""
    before = {name: os.environ.pop(name, None) for name in ("POSTROAD_STORE", "POSTROAD_BROKER")}
    os.environ["POSTROAD_STORE"] = store
    try:
        yield
    finally:
        os.environ.pop("POSTROAD_STORE", None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


@contextmanager
def redirected(bus: Bus, store: str) -> Iterator[None]:
    before = dict(vars(bus))
    bus.use_store(store)
    bus.use_broker(None)
    try:
        yield
    finally:
        bus.close()
        vars(bus).clear()
        vars(bus).update(before)
        vars(bus).pop("sender", None)  # The cached sender misses handlers that were added since.


def beside_django(store: str) -> AbstractContextManager[None]:
    """Let a temporary store join the transactions of Django's test database."""
    if not registry.is_django_set_up():
        return nullcontext()
    from postroad.drivers.django_stand_in import standing_in

    return standing_in(Address.of(store))
