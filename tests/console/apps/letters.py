"""Letters that die of the error that they name."""

from dataclasses import dataclass

from postroad import Bus, Retry, command


@command("letters.run", key="id", id="id")
@dataclass
class Run:
    id: str
    error: str = ""


bus = Bus("jobs")


@bus.handler(retry=Retry(attempts=1))
def run(job: Run) -> None:
    if job.error:
        raise KeyError(job.error) if len(job.error) == 1 else RuntimeError(job.error)
