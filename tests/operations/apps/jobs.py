"""A handler that blocks until the test creates the file `go`."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, command

HERE = Path(__file__).parent


@command("jobs")
@dataclass
class Job:
    number: int


bus = Bus("b")


@bus.handler(concurrency=1, max_pending=int(os.environ.get("LIMIT", 1000)))
def work(job: Job) -> None:
    (HERE / f"began-{job.number}").touch()
    while not (HERE / "go").exists():
        time.sleep(0.01)
