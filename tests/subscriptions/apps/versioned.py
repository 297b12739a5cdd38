"""Declares the version of its event that VERSION names."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, event

VERSION = int(os.environ["VERSION"])


@event("stock.counted", version=VERSION)
@dataclass
class Counted:
    n: int


bus = Bus("stock")


@bus.handler
def count(counted: Counted) -> None:
    Path("handled").write_text(f"by version {VERSION}")
