from contextlib import closing

import pytest

from postroad import Bus


@pytest.fixture
def bus(store_url):
    with closing(Bus("test", store_url)) as opened:
        yield opened


@pytest.fixture
def any_bus(any_store_url):
    with closing(Bus("test", any_store_url)) as opened:
        yield opened


@pytest.fixture
def sqlite_bus(sqlite_url):
    """For tests whose result does not depend on the store."""
    with closing(Bus("test", sqlite_url)) as opened:
        yield opened
