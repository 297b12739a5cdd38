"""An aggregator that rejects every group."""

from dataclasses import dataclass

from postroad import Bus, Group, Reject, event


@event("parts", key="job")
@dataclass
class Part:
    job: str
    number: int


bus = Bus("b")


@bus.aggregator(by="job", size=2, unique="number", timeout=60)
def gather(group: Group[Part]) -> None:
    raise Reject("not today")
