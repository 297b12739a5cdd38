"""Runs the relay's claims: passes messages on to brokers, and forgets each only once it is confirmed."""

import time
from collections.abc import Sequence

from postroad.brokers import protocol
from postroad.brokers.protocol import Departure
from postroad.brokers.relay import Relay
from postroad.core.messages import topics
from postroad.core.messages.replies import outside_channel
from postroad.core.messages.types import Kind
from postroad.core.runs.delivery import Delivery, Transition
from postroad.core.waits import BrokerWait
from postroad.sending.service import Service
from postroad.telemetry import tracing
from postroad.worker import failure_policy
from postroad.worker.claim import Claim
from postroad.worker.middleware.protocol import Middleware, ProcessClaim
from postroad.worker.runner import SubscriptionRunner

_OUTAGE_PAUSE = 0.25
_WORTHWHILE_BATCH = 400
_GATHERING_EACH, _LONGEST_GATHERING = 0.002, 0.1
_QUICKEST_PROBE, _SLOWEST_PROBE = 0.25, 5.0
_QUICKEST_RECHECK, _SLOWEST_RECHECK = 30.0, 600.0

_NO_BROKER = protocol.Outcome("later", "no broker carries this channel: set one, or bind the channel to one")
_UNREACHABLE = protocol.Outcome("later", "its broker is out of reach")


def forwarding(
    service: Service, runner: SubscriptionRunner, runners: Sequence[SubscriptionRunner]
) -> Middleware | None:
    relay = runner.subscription
    return Forwarding(service, relay, runner, runners) if isinstance(relay, Relay) else None


class Forwarding(Middleware):
    """Publishes a claim's messages at once, and has a result for each. Nothing here spends an attempt.

    What a broker cannot take yet is set aside. For each channel one such message is tried again
    often, as a probe, and wakes the others when it has gone, so a long wait costs almost nothing.
    """

    def __init__(
        self,
        service: Service,
        relay: Relay,
        runner: SubscriptionRunner,
        runners: Sequence[SubscriptionRunner],
    ) -> None:
        self._service = service
        self._relay = relay
        self._runner = runner
        self._runners = runners
        self._probed: set[str] = set()

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        return self._forward  # the relay has no handler to run

    async def _forward(self, claim: Claim) -> None:
        self._claim, relay = claim, self._relay
        self._deliveries = claim.take_all()
        self._gather()
        by_broker: dict[str | None, list[tuple[Delivery, Departure]]] = {}
        for delivery in self._deliveries:
            if unfit := failure_policy.unfit(delivery, self._relay.options):
                self._dead_letter(delivery, unfit)
            elif self._stays_home(delivery.channel, delivery.kind):
                self._claim.record(delivery, None)
            else:
                departure = Departure(delivery.envelope(), delivery.kind)
                by_broker.setdefault(relay.wiring.broker_of(delivery.channel), []).append(
                    (delivery, departure)
                )
        # A round trip takes as long for one message as for many, so its time sets no size.
        self._runner.sizer.observe(len(self._deliveries), len(self._deliveries), 0)
        for url, leaving in by_broker.items():
            self._publish(relay, url, leaving)

    def _gather(self) -> None:
        """A small batch costs the store nearly as much as a large one, and takes that from the handlers.

        So while they are behind, a busy relay lets messages pile up, for a fraction of their delay.
        """
        if len(self._deliveries) < _WORTHWHILE_BATCH:
            others = (runner for runner in self._runners if runner is not self._runner)
            in_hand = (each.deliveries[0] for runner in others for each in list(runner.executors))
            behind = max((first.claimed_at - first.accepted_at for first in in_hand), default=0.0)
            self._runner.rest(min(behind / 5, len(self._deliveries) * _GATHERING_EACH, _LONGEST_GATHERING))

    def _stays_home(self, channel: str, kind: Kind) -> bool:
        return kind == "event" and (
            channel == outside_channel(self._service.name) or channel.startswith(topics.PRIVATE)
        )

    def _publish(self, relay: Relay, url: str | None, leaving: list[tuple[Delivery, Departure]]) -> None:
        results: list[protocol.Outcome] | None = [_NO_BROKER] * len(leaving)
        if url:
            began = time.time_ns()
            results = relay.links[url].publish(self._service.store, [departure for _, departure in leaving])
            if results and (spans := tracing.spans()):
                system = "kafka" if url.startswith("kafka") else "rabbitmq"
                statuses = [result.status for result in results]
                spans.sent(system, [delivery for delivery, _ in leaving], statuses, began)
        if results is None and not any(link.is_up for link in relay.links.values()):
            self._runner.rest(_OUTAGE_PAUSE)
            self._runner.sizer.size = 1  # the rest of the backlog stays untouched
            results = [protocol.BEHIND] * len(leaving)
        for (delivery, _), result in zip(leaving, results or [_UNREACHABLE] * len(leaving), strict=True):
            if result.status == "confirmed":
                self._claim.pass_on(delivery)
                self._wake_others(delivery)
            elif result == protocol.BEHIND or self._claim.is_stopped(delivery.key):
                self._claim.release(delivery)
            elif result.status == "undeliverable":
                self._dead_letter(
                    delivery,
                    failure_policy.dead(delivery, self._relay.options, "undeliverable", result.reason),
                )
            else:
                self._set_aside(delivery, result.reason)

    def _dead_letter(self, delivery: Delivery, transition: Transition) -> None:
        self._claim.record(delivery, transition, has_run=True)
        self._wake_others(delivery)

    def _wake_others(self, delivery: Delivery) -> None:
        if wait := delivery.wait:
            self._claim.wake(wait)

    def _set_aside(self, delivery: Delivery, reason: str) -> None:
        since = delivery.claimed_at if delivery.waiting_since is None else delivery.waiting_since
        waited, is_probe = delivery.claimed_at - since, delivery.channel not in self._probed
        self._probed.add(delivery.channel)
        if is_probe:
            pause = min(max(_QUICKEST_PROBE, waited / 10), _SLOWEST_PROBE)
        else:
            pause = min(max(_QUICKEST_RECHECK, waited), _SLOWEST_RECHECK)
        wait = BrokerWait(self._runner.id, delivery.channel)
        news = reason if is_probe and delivery.waiting_since is None else None
        self._claim.record(
            delivery, failure_policy.set_aside(delivery, wait, since, pause, news), has_run=True
        )
