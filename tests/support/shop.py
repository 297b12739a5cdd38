"""Runs the application in `shop_app.py` inside the test's own process."""

from contextlib import contextmanager

from postroad.testing import Harness

CARD = "4111-1111"
SHOP = "tests.support.shop_app"


@contextmanager
def in_this_process(project, source):
    """The application's module, with `drain` to run its handlers."""
    app = project.load(source)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = harness.drain
        yield app
