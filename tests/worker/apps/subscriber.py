"""A service named BUS_NAME, which writes the number EFFECT for each event."""

import os

from postroad import Bus
from tests.support.database import connection_type, execute
from tests.worker.apps.common import Done

Db = connection_type()


bus = Bus(os.environ["BUS_NAME"])
EFFECT = int(os.environ["EFFECT"])


@bus.handler
def count(done: Done, db: Db) -> None:
    execute(db, "insert into effect (number) values (?)", EFFECT)
