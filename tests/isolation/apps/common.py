"""What the applications share. They run in a test's folder, and leave their notes there."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from postroad import Retry, command, event

ONCE = Retry(attempts=1)


@command("isolation.job", key="key")
@dataclass
class Job:
    number: int
    key: str | None = None
    quirk: str = ""


@event("isolation.news")
@dataclass
class News:
    number: int
    text: str = ""


def note(name, text=""):
    with Path(f"{name}.txt").open("a") as file:
        file.write(f"{text}\n")


def block_until(name):
    while not Path(name).exists():
        time.sleep(0.01)


def is_on_sqlite():
    return os.environ["POSTROAD_STORE"].startswith("sqlite")
