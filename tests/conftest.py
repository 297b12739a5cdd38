"""Real servers, started when a test first asks for one.

They are shared by the whole run. A test that stops or kills a server starts its own, with
`tests.support.installed`.
"""

import gc
import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from servers import Kafka, PgBouncer, Postgres, RabbitMQ

from tests.support import forking
from tests.support.browser import launched
from tests.support.database import keeping_connections
from tests.support.databases import Databases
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
    "demo and traces",
    "sqs",
    "demo/test_runs",
    "demo/test_packaging",
    "stores/upgrade/",
    "isolation/",
    "torture/test_campaign",  # not first, as it would starve the brokers while they start
    "endpoints/test_faults",
    "test_acceptance",
    "test_takeover",
    "test_failover",
    "test_workers",
    "test_handlers_with_db",
    "docs/test_pages",
    "django/",
    "examples/",
    "worker/",
    "hosting/",
    "subscriptions/",
    "console/",
    "endpoints/",
    "stores/",
]

# These tests create the store themselves. The others get a PostgreSQL database that already has one.
START_WITHOUT_A_STORE = (
    "tests/cli/test_status.py",
    "tests/contracts/",
    "tests/demo/",
    "tests/django/",
    "tests/docs/",
    "tests/drivers/test_outbox.py",
    "tests/hosting/",
    "tests/operations/test_reports.py",
    "tests/stores/test_migrations.py",
    "tests/stores/upgrade/",
    "tests/worker/test_first_run.py",
)

MEMORY = Path("/dev/shm")


def pytest_configure(config):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
    # No test cuts the power, so waiting for a disk would prove nothing.
    if "TMPDIR" not in os.environ and MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 4 * 2**30:
        os.environ["TMPDIR"] = tempfile.tempdir = str(MEMORY)
    if forking.is_enabled():
        client = forking.Client()
        client.install()
        config.add_cleanup(client.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collecting creates lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with keeping_connections():
        return (yield)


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
    with installed(Postgres, settings={"fsync": "off"}) as server:
        yield server


@pytest.fixture(scope="session")
def databases(postgres):
    with closing(Databases(postgres)) as opened:
        yield opened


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
def postgres_url(databases, request):
    with databases.new(with_store=not request.node.nodeid.startswith(START_WITHOUT_A_STORE)) as url:
        yield url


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
