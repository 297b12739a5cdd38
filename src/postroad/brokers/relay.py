"""The subscription that passes messages on to brokers."""

from collections.abc import Mapping

from postroad.brokers.link import BrokerLink
from postroad.brokers.wiring import Wiring
from postroad.core.handlers.inputs import Inputs, Route
from postroad.core.handlers.options import Options
from postroad.core.handlers.subscription import Subscription
from postroad.core.messages.envelope import Envelope

RELAY = "postroad.relay"


class Relay(Subscription):
    pattern = "relay"

    def __init__(self, wiring: Wiring, links: Mapping[str, BrokerLink]) -> None:
        on = tuple(wiring.outgoing_topics())
        super().__init__([], Inputs(RELAY, Envelope, ("#",)), Options(RELAY, on=on))
        self.wiring = wiring
        self.links = links

    def prepare(self) -> None:
        for link in self.links.values():
            link.prepare()

    def routes(self, bus: str) -> list[Route]:
        return [Route(topic, "relay") for topic in self.options.on]
