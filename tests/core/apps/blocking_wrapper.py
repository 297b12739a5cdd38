"""An async handler behind a sync decorator that runs its own event loop."""

import os

from postroad import Bus, Retry
from tests.core.test_callables import Ask, blocking
from tests.support.database import connection_type, execute

Db = connection_type(os.environ["POSTROAD_STORE"])

bus = Bus("callables")


@bus.handler(retry=Retry(attempts=1))
@blocking
async def keep(ask: Ask, db: Db):
    execute(db, "insert into seen values (?)", ask.number)
