from contextlib import closing

import pytest

from postroad.operations import Operations
from tests.cli.conftest import cli  # noqa: F401 (a fixture)


@pytest.fixture
def ops(store_url):
    with closing(Operations(store_url, "ada")) as operations:
        yield operations
