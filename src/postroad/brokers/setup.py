"""What brokers add to an application: one relay, and for each broker a way in and a way out."""

from collections.abc import Iterator, Sequence

from postroad.brokers.forwarding import forwarding
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.link import BrokerLink
from postroad.brokers.protocol import Interest
from postroad.brokers.relay import Relay
from postroad.brokers.shard_check import ShardCheck
from postroad.brokers.wiring import Wiring
from postroad.core.handlers.subscription import Subscription
from postroad.core.messages import topics
from postroad.core.messages.replies import outside_channel
from postroad.sending.intake import Source
from postroad.worker.middleware.protocol import Extension


def broker_parts(
    bus: str, wiring: Wiring, subscriptions: Sequence[Subscription]
) -> tuple[Relay, list[Source], list[Extension]]:
    interests = list(dict.fromkeys(_interests(bus, subscriptions)))
    links = {
        url: BrokerLink(
            url, wiring.routes(url), bus, [each for each in interests if wiring.may_bring(url, each.channel)]
        )
        for url in wiring.urls
    }
    extensions: list[Extension] = [forwarding]
    if share := wiring.share:
        extensions.append(lambda service, runner, _: ShardCheck(bus, share, runner.subscription))
    intakes = [BrokerIntake(link, wiring.share) for link in links.values()]
    return Relay(wiring, links), [*intakes, *links.values()], extensions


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
