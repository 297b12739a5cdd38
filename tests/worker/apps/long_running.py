"""Handlers that run for longer than a lease."""

import asyncio
import ctypes
import time

from postroad import Bus
from postroad.stores.presence import LEASE
from tests.support.database import connection_type
from tests.support.markers import block_until, note
from tests.worker.apps.common import Done

bus = Bus("app")
Db = connection_type()

SECONDS = int(LEASE) + 4


@bus.handler
def blocking(done: Done) -> None:
    note("starts", "blocking")
    block_until("others")
    ctypes.PyDLL(None).sleep(SECONDS)  # PyDLL does not release the GIL


@bus.handler
async def awaiting(done: Done) -> None:
    note("starts", "awaiting")
    await asyncio.sleep(SECONDS)


@bus.handler
def with_db(done: Done, db: Db) -> None:
    note("starts", "with_db")
    time.sleep(SECONDS)
