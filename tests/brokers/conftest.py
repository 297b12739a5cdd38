from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("postroad.brokers.conformance")

from postroad.brokers import open_transport  # noqa: E402
from postroad.brokers.conformance import Rig  # noqa: E402


@pytest.fixture
def rig_for():
    """Makes a `Rig` from `open_transport`'s arguments, and closes it after the test."""
    with ExitStack() as cleanup:
        yield lambda *arguments: Rig(open_transport(*arguments), cleanup)
