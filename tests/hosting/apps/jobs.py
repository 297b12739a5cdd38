"""Handlers that note where they ran."""

import logging
import os
import subprocess
import time
from dataclasses import dataclass

from postroad import Bus, Retry, command
from tests.support.markers import note

VERSION = "first"
ONCE = Retry(attempts=1)

bus = Bus("jobs")


@command("jobs.job")
@dataclass
class Job:
    number: int


class Model:
    pass


@bus.resource
def model() -> Model:
    note("models")
    return Model()


@bus.handler(on="mail")
def send_mail(job: Job) -> None:
    note("mail", f"{VERSION} {job.number}")


@bus.handler(on="digest")
def send_digest(job: Job) -> None:
    note("digest", job.number)


@bus.handler(on="predict")
def predict(job: Job, model: Model) -> None:
    note("predicted", job.number)


@bus.schedule(every=0.2)
def nightly() -> None:
    note("ticks")


@bus.handler(on="debug", retry=ONCE, timeout=0.2 if "IMPATIENT" in os.environ else 60)
def debug(job: Job) -> None:
    breakpoint()
    note("debugged", job.number)


@bus.handler(on="adebug", retry=ONCE, timeout=0.2)
async def adebug(job: Job) -> None:
    breakpoint()
    note("debugged", job.number)


@bus.handler(on="orphan")
def orphan(job: Job) -> None:
    subprocess.run(["sh", "-c", "true &"], check=True)
    logging.getLogger("jobs").info("left an orphan")


@bus.handler(on="slow")
def slow(job: Job) -> None:
    while not os.path.exists("go"):
        note("slow", "working")
        time.sleep(0.01)
    note("slow", "ended")
