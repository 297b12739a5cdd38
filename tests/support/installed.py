"""Skips tests whose server is not installed."""

import os

import pytest
from servers import NotInstalled


def installed(server_class, *args, **kwargs):
    """A server to enter with `with`. Skips the test if it is not installed, or fails it in CI."""
    try:
        return server_class(*args, **kwargs)
    except NotInstalled as missing:
        end_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        end_test(str(missing))
