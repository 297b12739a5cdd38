"""The message that runs a schedule once."""

from datetime import datetime

import msgspec

from postroad.core.messages.outgoing import Outgoing, prepare
from postroad.core.messages.topics import private_channel
from postroad.core.messages.types import command

TICK_KEY = "tick"  # all ticks of a schedule share it, and so never overlap


@command("postroad.tick")
class TickMessage(msgspec.Struct):
    at: str  # ISO 8601, in the schedule's zone


def tick_for(bus: str, schedule: str, at: datetime) -> Outgoing:
    tick = prepare(TickMessage(at.isoformat()), bus, {"to": private_channel(bus, schedule)})
    tick.key, tick.local = TICK_KEY, True
    return tick
