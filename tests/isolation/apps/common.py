"""The messages and settings that these applications share."""

import os
from dataclasses import dataclass

from postroad import Retry, command, event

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
