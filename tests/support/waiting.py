"""Awaiting a condition instead of sleeping."""

import inspect
import time

from tests.support.database import keeping_connections


@keeping_connections()
def eventually(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that.

    The condition may also use `assert`. After a timeout, its last failed assertion is reported.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    interval = 0.002
    while True:
        try:
            if value := condition():
                return value
            last = f"it returned {value!r}"
        except AssertionError as failure:
            last = str(failure)
        if time.monotonic() > deadline:
            import pytest  # Workers use this module too, and pytest is slow to import.

            pytest.fail(f"Not true after {timeout} s: {_describe(condition)}\nAt the last try, {last}")
        time.sleep(interval)
        interval = min(interval * 1.5, 0.1)


def _describe(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
