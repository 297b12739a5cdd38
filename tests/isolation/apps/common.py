"""The messages and settings that these applications share."""

import os
import threading
from dataclasses import dataclass
from functools import cache

from postroad import Retry, command, event
from tests.support.database import connect, execute

ONCE = Retry(attempts=1)


@command("isolation.job", key="key")
@dataclass
class Job:
    number: int
    key: str | None = None
    mode: str = ""  # asks the handler for special behaviour, such as a failure


@event("isolation.news")
@dataclass
class News:
    number: int
    text: str = ""


def is_on_sqlite():
    return os.environ["POSTROAD_STORE"].startswith("sqlite")


_observing = threading.Lock()


@cache
def _observer():
    return connect(os.environ["POSTROAD_STORE"])


def committed(sql):
    """Query through another connection, which sees only committed rows."""
    with _observing:
        rows = execute(_observer(), sql)
        _observer().commit()
        return rows
