from contextlib import closing

import pytest

from postroad.operations import Operations
from tests.support.shop import SHOP, in_this_process


@pytest.fixture
def shop(project):
    with in_this_process(project, SHOP) as app:
        yield app


@pytest.fixture
def ops(project):
    with closing(Operations(project.url, "ada")) as operations:
        yield operations
