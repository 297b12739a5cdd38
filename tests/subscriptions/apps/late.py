"""A new subscription that starts with the earliest stored message."""

from postroad import Bus
from tests.subscriptions.messages import Opened
from tests.support.database import connection_type, execute

Db = connection_type()
bus = Bus("late")


@bus.handler(start="earliest")
def keep(batch: list[Opened], db: Db) -> None:
    rows = ", ".join(f"('{each.job}', {each.n})" for each in batch)
    execute(db, f"insert into seen (job, n) values {rows}")
