"""Awaiting a condition instead of sleeping."""

import inspect
import time

import pytest


def eventually(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that.

    A condition may also `assert`: its last failure then explains a timeout.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        try:
            if value := condition():
                return value
            last = f"it returned {value!r}"
        except AssertionError as failure:
            last = str(failure)
        if time.monotonic() > deadline:
            pytest.fail(f"Not true after {timeout} s: {_describe(condition)}\nAt the last try, {last}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def _describe(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
