"""A user's source, which fails once between sending a ticket and acknowledging it."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, event
from postroad.endpoints import Intake
from tests.support.database import connection_type, execute

HERE = Path(__file__).parent
Db = connection_type(os.environ["POSTROAD_STORE"])


@event("own.ticket", id="number")
@dataclass
class Ticket:
    number: int


class Tickets:
    name = "tickets"

    def serve(self, intake: Intake) -> None:
        intake.refusal = os.environ.get("REFUSAL")
        if os.environ.get("ALWAYS_FAILS"):
            raise KeyError("url")
        while not intake.stop.wait(0.05):
            files = sorted(HERE.glob("*.ticket"))
            if not files:
                return
            for file in files:
                intake.send(Ticket(int(file.stem)))
                if file.stem == "3" and not (HERE / "failed").exists():
                    (HERE / "failed").touch()
                    raise ConnectionError("the helpdesk hung up")
                file.unlink(missing_ok=True)


bus = Bus("support")
bus.add_source(Tickets())


@bus.handler(max_pending=2)
def keep(ticket: Ticket, db: Db) -> None:
    execute(db, "insert into seen values (?)", ticket.number)
