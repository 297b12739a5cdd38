"""One handler with a concurrency limit, and one with a rate limit."""

import time

from postroad import Bus
from tests.subscriptions.messages import Opened
from tests.support.markers import note

bus = Bus("shop")


@bus.handler(concurrency=3)
def narrow(opened: Opened) -> None:
    note("narrow", 1)
    time.sleep(0.03)
    note("narrow", -1)


@bus.handler(rate=40)
async def rate_limited(opened: Opened) -> None:
    note("rate_limited", time.time())
