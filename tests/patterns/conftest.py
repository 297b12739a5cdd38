from contextlib import ExitStack

import pytest

from postroad import Bus
from postroad.testing import Harness


@pytest.fixture
def bus():
    return Bus("shop")


@pytest.fixture
def start(store_url, bus):
    """Opens a harness on each store. Starting again ends the earlier one, as a deploy would."""
    with ExitStack() as stack:

        def start(*buses, **options):
            stack.close()
            return stack.enter_context(Harness(*(buses or [bus]), store=store_url, **options))

        yield start
