"""A handler that runs until the test creates the file `end`."""

from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, command
from tests.support.markers import block_until


@command("jobs.run")
@dataclass
class Run:
    pass


bus = Bus("jobs")


@bus.handler
def run(job: Run) -> None:
    Path("began").touch()
    block_until("end")
