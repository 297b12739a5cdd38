"""Real servers, started when a test first asks for one.

They are shared by the whole run. A test that stops or kills a server starts its own, with
`tests.support.installed`.
"""

import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from servers import Kafka, PgBouncer, Postgres, RabbitMQ

from tests.support.browser import launched
from tests.support.installed import installed
from tests.support.project import STARTUP, Project

settings.register_profile(
    "postroad",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("postroad")

# The slowest groups start first, so that the run does not end with one process working alone.
SLOWEST = [
    "kafka",
    "rabbitmq",
    "sqs",
    "demo",
    "torture",
    "test_acceptance",
    "test_takeover",
    "test_failure_cases",
]


def pytest_configure():
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))


def process_group(item):
    """Tests of one group share a process, and so their servers."""
    file = item.nodeid.partition("::")[0]
    if file.startswith("tests/sqs/"):
        return "sqs"
    broker = next((name for name in ("kafka", "rabbitmq") if name in item.nodeid.lower()), None)
    if broker is None:
        return file
    return broker if file.startswith("tests/brokers/") else "demo and traces on brokers"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    groups = {item: process_group(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: [word not in groups[item] for word in SLOWEST])


@pytest.fixture(scope="session")
def postgres():
    with installed(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with installed(PgBouncer, postgres) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq():
    with installed(RabbitMQ) as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    with installed(Kafka) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with launched() as chromium:
        yield chromium


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'postroad.db'}"


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def pgbouncer_url(pgbouncer, postgres_url):
    return pgbouncer.url_for(postgres_url)


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def any_store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not in ../shared/data")
    return folder


@pytest.fixture
def new_project(tmp_path_factory, monkeypatch):
    """Makes a project on the store with a given URL. Ask for the URL's fixture before this one."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(
            closing(Project(tmp_path_factory.mktemp("project"), url, monkeypatch))
        )


@pytest.fixture
def project(store_url, new_project):
    return new_project(store_url)


@pytest.fixture
def any_project(any_store_url, new_project):
    """As `project`, and behind PgBouncer too."""
    return new_project(any_store_url)
