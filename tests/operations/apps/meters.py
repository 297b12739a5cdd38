"""Two subscribers, of which one rejects a negative reading."""

from dataclasses import dataclass

from postroad import Bus, Reject, event


@event("read", key="meter")
@dataclass
class Read:
    meter: str
    units: int


bus = Bus("b")
billed, audited = [], []


@bus.handler
def bill(read: Read) -> None:
    if read.units < 0:
        raise Reject("negative")
    billed.append(read.units)


@bus.handler
def audit(read: Read) -> None:
    audited.append(read.units)
