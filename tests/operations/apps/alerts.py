"""Handlers of `DeadLettered` that fail, or send messages that fail."""

from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, DeadLettered, Reject, command

HERE = Path(__file__).parent


@command("work", id="name")
@dataclass
class Work:
    name: str
    size: int = 0


bus = Bus("b")


@bus.handler
def work(job: Work) -> Work:
    if job.name.startswith("page"):
        return Work(f"doomed {job.name}")
    raise Reject("no")


@bus.handler
def alert(letter: DeadLettered) -> Work:
    with (HERE / "alerts").open("a") as file:
        print(letter.id, letter.subscription, letter.reason, file=file)
    return Work(f"page {letter.ref}")


@bus.handler
def broken(letter: DeadLettered) -> None:
    raise Reject("the pager is down")
