from contextlib import closing

import pytest

from tests.stores.rig import Rig


@pytest.fixture
def harness(store_url):
    with closing(Rig(store_url)) as opened:
        yield opened


@pytest.fixture
def postgres_harness(postgres_url):
    with closing(Rig(postgres_url)) as opened:
        yield opened
