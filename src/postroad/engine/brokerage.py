"""What brokers add to an application: one relay, and for each broker a way in and a way out."""

from collections.abc import Iterator, Sequence

from postroad.brokers.protocol import Interest
from postroad.brokers.wiring import Wiring
from postroad.core import topics
from postroad.core.replies import outside_channel
from postroad.core.subscription import Subscription
from postroad.engine.application import Source
from postroad.engine.broker_intake import BrokerIntake
from postroad.engine.broker_link import BrokerLink
from postroad.engine.relay import Relay


def brokerage(bus: str, wiring: Wiring, subscriptions: Sequence[Subscription]) -> tuple[Relay, list[Source]]:
    interests = list(dict.fromkeys(_interests(bus, subscriptions)))
    links = {
        url: BrokerLink(
            url, wiring.routes(url), bus, [each for each in interests if wiring.may_bring(url, each.channel)]
        )
        for url in wiring.urls
    }
    return Relay(wiring, links), [*map(BrokerIntake, links.values()), *links.values()]


def _interests(bus: str, subscriptions: Sequence[Subscription]) -> Iterator[Interest]:
    """A tap has none: it sees what passes through its own store."""
    yield Interest(outside_channel(bus), "event")
    for subscription in subscriptions:
        for topic, role in subscription.routes(bus):
            if role == "subscriber":
                yield Interest(topic, "event")
            elif role == "handler" and (subscription.asks or not topic.startswith(topics.PRIVATE)):
                kinds = {declared.kind for declared in subscription.inputs.channels.get(topic, ())}
                yield Interest(topic, "command" if "command" in kinds else "document")
