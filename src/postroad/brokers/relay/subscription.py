"""The subscription whose queue holds the messages that are to be published."""

from collections.abc import Mapping

from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.routing import Routing
from postroad.core.handlers.options import Options
from postroad.core.messages.envelope import Envelope
from postroad.core.subscriptions.inputs import Inputs, Route
from postroad.core.subscriptions.subscription import Subscription

RELAY = "postroad.relay"


class Relay(Subscription):
    pattern = "relay"

    def __init__(self, routing: Routing, links: Mapping[str, BrokerLink]) -> None:
        on = tuple(routing.outgoing_topics())
        super().__init__([], Inputs(RELAY, Envelope, ("#",)), Options(RELAY, on=on))
        self.routing = routing
        self.links = links

    def prepare(self) -> None:
        for link in self.links.values():
            link.prepare()

    def routes(self, bus: str) -> list[Route]:
        return [Route(topic, "relay") for topic in self.options.on]
