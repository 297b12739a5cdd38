from contextlib import ExitStack, closing

import httpx
import pytest

from postroad.console import Console, serving
from postroad.testing import Harness
from tests.console.helpers import READ_ONLY, SHOP, TOKEN


@pytest.fixture
def url(request):
    """SQLite, unless a test asks for `store_url` to run on both stores."""
    return request.getfixturevalue("store_url" if "store_url" in request.fixturenames else "sqlite_url")


@pytest.fixture
def project(url, new_project):
    return new_project(url)


@pytest.fixture
def shop(project):
    app = project.load(SHOP)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = harness.drain
        yield app


@pytest.fixture
def console(shop):
    with closing(Console(shop.bus, token=TOKEN, read_only_token=READ_ONLY)) as console:
        yield console


@pytest.fixture
def client(console):
    """Makes clients of the served console. They speak plain HTTP, so they load no certificates."""
    with serving(console) as url, ExitStack() as stack:

        def client(token=None, **options):
            headers = {"authorization": f"Bearer {token}"} if token else {}
            settings = {"headers": headers, "trust_env": False, "verify": False, "timeout": 60, **options}
            return stack.enter_context(httpx.Client(base_url=url.partition("/?")[0], **settings))

        yield client


@pytest.fixture
def web(client):
    return client(TOKEN, follow_redirects=True)
