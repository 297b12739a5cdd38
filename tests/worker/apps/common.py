"""The messages that most of these applications share, and the effect that handling a job has."""

from dataclasses import dataclass

from postroad import Retry, command, event
from tests.support.database import connection_type, execute
from tests.support.markers import block_until, first_time

ONCE = Retry(attempts=1)


@command("job", key="key", id="number")
@dataclass
class Job:
    number: int
    key: str | None = None
    cents: int = 0


@event("done", key="key")
@dataclass
class Done:
    number: int
    key: str | None


def write(db, job):
    execute(db, "insert into effect (number) values (?)", job.number)
    return Done(job.number, job.key)


def add_stuck_handler(bus):
    """Subscribe a handler whose first run blocks with a row locked, until the file `go` exists."""

    @bus.handler(retry=ONCE)
    def work(job: Job, db: connection_type()) -> Done:
        execute(db, "update total set runs = runs + 1")
        done = write(db, job)
        if first_time("work"):
            block_until("go")
        return done
