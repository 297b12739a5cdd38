from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("postroad.brokers.conformance")

from postroad.brokers import open_transport  # noqa: E402
from postroad.brokers.conformance import Rig  # noqa: E402
from tests.brokers.services import Site, namespace  # noqa: E402


@pytest.fixture
def rig_for():
    """Makes a `Rig` from `open_transport`'s arguments, and closes it after the test."""
    with ExitStack() as cleanup:
        yield lambda *arguments: Rig(open_transport(*arguments), cleanup)


@pytest.fixture(params=["rabbitmq", "kafka"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ns():
    return namespace()


@pytest.fixture
def new_site(ns, postgres_url, tmp_path, new_project):
    """Makes a service on a new SQLite store, or on the test's one PostgreSQL database."""

    def make(name, broker, postgres=False):
        url = postgres_url if postgres else f"sqlite:///{tmp_path / name}.db"
        return Site(new_project(url), ns, name, broker)

    return make
