"""Three subscriptions to one channel."""

from postroad import Bus, Envelope

bus = Bus("b")
for name in "xyz":

    @bus.handler(name=name, on="in")
    def take(envelope: Envelope) -> None: ...
