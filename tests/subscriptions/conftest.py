from contextlib import closing

import pytest

from postroad import Bus
from postroad.operations import Operations
from postroad.testing import Harness


@pytest.fixture
def new_bus(store_url):
    """Each call stands for another process, or another deploy, on the same store."""
    buses = []

    def make(name="shop", **settings):
        buses.append(Bus(name, store_url, **settings))
        return buses[-1]

    yield make
    for bus in buses:
        bus.close()


@pytest.fixture
def harness(store_url):
    return lambda *buses: Harness(*buses, store=store_url, raise_errors=False)


@pytest.fixture
def drain(harness):
    """Start the buses as workers do, handle all there is, and return what is left."""

    def run(*buses):
        with harness(*buses) as test:
            test.drain()
            return test.dead + test.waiting

    return run


@pytest.fixture
def ops(store_url):
    with closing(Operations(store_url)) as operations:
        yield operations
