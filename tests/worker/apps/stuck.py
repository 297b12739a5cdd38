"""One handler, which is stuck in its first run."""

from postroad import Bus
from tests.worker.apps.common import add_stuck_handler

bus = Bus("app")

add_stuck_handler(bus)
