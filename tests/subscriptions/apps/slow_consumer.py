"""Handles about 50 messages a second."""

import time

from postroad import Bus
from tests.subscriptions.messages import Opened
from tests.support.markers import note

bus = Bus("shop")


@bus.handler(max_pending=50, concurrency=1)
def consume(opened: Opened) -> None:
    time.sleep(0.02)
    note("consumed", f"{opened.job}:{opened.n}")
