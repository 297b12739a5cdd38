"""Appends each message, as a CloudEvent, to a file named after its channel."""

from pathlib import Path

from postroad import Bus, Envelope
from postroad.formats.cloudevents import to_structured

bus = Bus("b")


@bus.handler(on="in.*")
def keep(envelope: Envelope) -> None:
    with Path(envelope.channel).open("ab") as file:
        file.write(to_structured(envelope) + b"\0")
