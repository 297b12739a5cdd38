"""The subscription that passes messages on to brokers, and forgets each only once it is confirmed."""

import time
from collections.abc import Mapping
from typing import cast

from postroad.brokers import protocol
from postroad.brokers.protocol import Departure
from postroad.brokers.wiring import Wiring
from postroad.core import topics
from postroad.core.delivery import Delivery, Outcome
from postroad.core.envelope import Envelope
from postroad.core.inputs import Inputs, Route
from postroad.core.messages import Kind
from postroad.core.options import Options
from postroad.core.replies import outside_channel
from postroad.core.subscription import Subscription
from postroad.engine import outcomes
from postroad.engine.batch import Batch
from postroad.engine.broker_link import BrokerLink
from postroad.engine.screening import FILTERED

RELAY = "postroad.relay"

_OUTAGE_PAUSE = 0.25
_WORTHWHILE_BATCH = 400
_GATHERING_EACH, _LONGEST_GATHERING = 0.002, 0.1
_QUICKEST_PROBE, _SLOWEST_PROBE = 0.25, 5.0
_QUICKEST_RECHECK, _SLOWEST_RECHECK = 30.0, 600.0

_NO_BROKER = protocol.Outcome("later", "no broker carries this channel: set one, or bind the channel to one")
_UNREACHABLE = protocol.Outcome("later", "its broker is out of reach")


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


class RelayBatch(Batch):
    """Publishes its messages at once, and has a result for each. Nothing here spends an attempt.

    What a broker cannot take yet is set aside. For each channel one such message is tried again
    often, as a probe, and wakes the others when it has gone, so a long wait costs almost nothing.
    """

    async def _work(self) -> None:
        relay = cast(Relay, self.flow.subscription)
        self._probed: set[str] = set()
        self._gather()
        by_broker: dict[str | None, list[tuple[Delivery, Departure]]] = {}
        while self._pending:
            delivery = self._pending.popleft()
            if unfit := outcomes.unfit(delivery, self._options):
                self._bury(delivery, unfit)
            elif self._stays_home(delivery.channel, delivery.kind):
                self._ledger.pass_over(delivery, FILTERED)
            else:
                departure = Departure(delivery.envelope(), delivery.kind)
                by_broker.setdefault(relay.wiring.broker_of(delivery.channel), []).append(
                    (delivery, departure)
                )
        # A round trip takes as long for one message as for many, so its time sets no size.
        self.flow.pace.observe(len(self.deliveries), len(self.deliveries), 0)
        for url, leaving in by_broker.items():
            self._publish(relay, url, leaving)

    def _gather(self) -> None:
        """A small batch costs the store nearly as much as a large one, and takes that from the handlers.

        So while they are behind, a busy relay lets messages pile up, for a fraction of their delay.
        """
        if len(self.deliveries) < _WORTHWHILE_BATCH:
            others = (flow for flow in self.runtime.flows if flow is not self.flow)
            in_hand = (batch.deliveries[0] for flow in others for batch in list(flow.batches))
            behind = max((first.claimed_at - first.accepted_at for first in in_hand), default=0.0)
            self.flow.rest(min(behind / 5, len(self.deliveries) * _GATHERING_EACH, _LONGEST_GATHERING))

    def _stays_home(self, channel: str, kind: Kind) -> bool:
        return kind == "event" and (
            channel == outside_channel(self.flow.bus) or channel.startswith(topics.PRIVATE)
        )

    def _publish(self, relay: Relay, url: str | None, leaving: list[tuple[Delivery, Departure]]) -> None:
        results: list[protocol.Outcome] | None = [_NO_BROKER] * len(leaving)
        if url:
            began = time.time_ns()
            results = relay.links[url].publish(self.runtime.store, [departure for _, departure in leaving])
            if self._spans and results:
                self._spans.sent(url, [delivery for delivery, _ in leaving], results, began)
        if results is None and not any(link.is_up for link in relay.links.values()):
            self.flow.rest(_OUTAGE_PAUSE)
            self.flow.pace.size = 1  # the rest of the backlog stays untouched
            results = [protocol.BEHIND] * len(leaving)
        for (delivery, _), result in zip(leaving, results or [_UNREACHABLE] * len(leaving), strict=True):
            if result.status == "confirmed":
                self._ledger.pass_on(delivery)
                self._wake_others(delivery)
            elif result == protocol.BEHIND or self._ledger.is_stopped(delivery.key):
                self._ledger.pass_over(delivery, outcomes.released(delivery))
            elif result.status == "undeliverable":
                self._bury(delivery, outcomes.dead(delivery, self._options, "undeliverable", result.reason))
            else:
                self._set_aside(delivery, result.reason)

    def _bury(self, delivery: Delivery, outcome: Outcome) -> None:
        self._ledger.keep(delivery, outcome)
        self._wake_others(delivery)

    def _wake_others(self, delivery: Delivery) -> None:
        if delivery.awaits:
            self._ledger.wake(delivery.awaits)

    def _set_aside(self, delivery: Delivery, reason: str) -> None:
        since = delivery.claimed_at if delivery.waiting_since is None else delivery.waiting_since
        waited, is_probe = delivery.claimed_at - since, delivery.channel not in self._probed
        self._probed.add(delivery.channel)
        if is_probe:
            pause = min(max(_QUICKEST_PROBE, waited / 10), _SLOWEST_PROBE)
        else:
            pause = min(max(_QUICKEST_RECHECK, waited), _SLOWEST_RECHECK)
        awaits = f"#{self.flow.id}:the broker to take {delivery.channel}"
        news = reason if is_probe and delivery.waiting_since is None else None
        self._ledger.keep(delivery, outcomes.set_aside(delivery, awaits, since, pause, news))
