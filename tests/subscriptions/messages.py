from dataclasses import dataclass

from postroad import command, event


@event("job.opened", key="job")
@dataclass
class Opened:
    job: str
    n: int = 0


@event("job.closed", key="job")
@dataclass
class Closed:
    job: str
    n: int = 0


@event("job.step.done", key="job")
@dataclass
class StepDone:
    job: str
    n: int = 0


@command("job.bill", key="job")
@dataclass
class Bill:
    job: str
    n: int = 0


@command("job.refund", key="job")
@dataclass
class Refund:
    job: str
    n: int = 0


def collect(bus, name, takes, **options):
    """Subscribe a handler, and return the list of what it gets."""
    seen = []

    def handler(message):
        seen.append(message)

    handler.__annotations__ = {"message": takes}
    bus.handler(name=name, **options)(handler)
    return seen


def numbers(messages):
    return [message.n for message in messages]
