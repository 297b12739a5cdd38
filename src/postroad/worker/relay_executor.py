"""Runs the relay's claims: passes messages on to brokers, and forgets each only once it is confirmed."""

import time
from typing import cast

from postroad.brokers import protocol
from postroad.brokers.protocol import Departure
from postroad.core import topics
from postroad.core.delivery import Delivery, Outcome
from postroad.core.messages import Kind
from postroad.core.replies import outside_channel
from postroad.engine import tracing
from postroad.engine.relay import Relay
from postroad.worker import failure_policy
from postroad.worker.executor import Executor

_OUTAGE_PAUSE = 0.25
_WORTHWHILE_BATCH = 400
_GATHERING_EACH, _LONGEST_GATHERING = 0.002, 0.1
_QUICKEST_PROBE, _SLOWEST_PROBE = 0.25, 5.0
_QUICKEST_RECHECK, _SLOWEST_RECHECK = 30.0, 600.0

_NO_BROKER = protocol.Outcome("later", "no broker carries this channel: set one, or bind the channel to one")
_UNREACHABLE = protocol.Outcome("later", "its broker is out of reach")


class RelayExecutor(Executor):
    """Publishes its messages at once, and has a result for each. Nothing here spends an attempt.

    What a broker cannot take yet is set aside. For each channel one such message is tried again
    often, as a probe, and wakes the others when it has gone, so a long wait costs almost nothing.
    """

    async def run(self) -> None:
        relay = cast(Relay, self.runner.subscription)
        self._probed: set[str] = set()
        self._gather()
        by_broker: dict[str | None, list[tuple[Delivery, Departure]]] = {}
        for delivery in self.deliveries:
            if unfit := failure_policy.unfit(delivery, self._options):
                self._dead_letter(delivery, unfit)
            elif self._stays_home(delivery.channel, delivery.kind):
                self.claim.record(delivery, None)
            else:
                departure = Departure(delivery.envelope(), delivery.kind)
                by_broker.setdefault(relay.wiring.broker_of(delivery.channel), []).append(
                    (delivery, departure)
                )
        # A round trip takes as long for one message as for many, so its time sets no size.
        self.runner.sizer.observe(len(self.deliveries), len(self.deliveries), 0)
        for url, leaving in by_broker.items():
            self._publish(relay, url, leaving)
        self.claim.submit_all()

    def _gather(self) -> None:
        """A small batch costs the store nearly as much as a large one, and takes that from the handlers.

        So while they are behind, a busy relay lets messages pile up, for a fraction of their delay.
        """
        if len(self.deliveries) < _WORTHWHILE_BATCH:
            others = (runner for runner in self.runtime.runners if runner is not self.runner)
            in_hand = (each.deliveries[0] for runner in others for each in list(runner.executors))
            behind = max((first.claimed_at - first.accepted_at for first in in_hand), default=0.0)
            self.runner.rest(min(behind / 5, len(self.deliveries) * _GATHERING_EACH, _LONGEST_GATHERING))

    def _stays_home(self, channel: str, kind: Kind) -> bool:
        return kind == "event" and (
            channel == outside_channel(self.runtime.app.name) or channel.startswith(topics.PRIVATE)
        )

    def _publish(self, relay: Relay, url: str | None, leaving: list[tuple[Delivery, Departure]]) -> None:
        results: list[protocol.Outcome] | None = [_NO_BROKER] * len(leaving)
        if url:
            began = time.time_ns()
            results = relay.links[url].publish(self.runtime.store, [departure for _, departure in leaving])
            if results and (spans := tracing.spans()):
                spans.sent(url, [delivery for delivery, _ in leaving], results, began)
        if results is None and not any(link.is_up for link in relay.links.values()):
            self.runner.rest(_OUTAGE_PAUSE)
            self.runner.sizer.size = 1  # the rest of the backlog stays untouched
            results = [protocol.BEHIND] * len(leaving)
        for (delivery, _), result in zip(leaving, results or [_UNREACHABLE] * len(leaving), strict=True):
            if result.status == "confirmed":
                self.claim.pass_on(delivery)
                self._wake_others(delivery)
            elif result == protocol.BEHIND or self.claim.is_stopped(delivery.key):
                self.claim.release(delivery)
            elif result.status == "undeliverable":
                self._dead_letter(
                    delivery, failure_policy.dead(delivery, self._options, "undeliverable", result.reason)
                )
            else:
                self._set_aside(delivery, result.reason)

    def _dead_letter(self, delivery: Delivery, outcome: Outcome) -> None:
        self.claim.record(delivery, outcome, has_run=True)
        self._wake_others(delivery)

    def _wake_others(self, delivery: Delivery) -> None:
        if delivery.awaits:
            self.claim.wake(delivery.awaits)

    def _set_aside(self, delivery: Delivery, reason: str) -> None:
        since = delivery.claimed_at if delivery.waiting_since is None else delivery.waiting_since
        waited, is_probe = delivery.claimed_at - since, delivery.channel not in self._probed
        self._probed.add(delivery.channel)
        if is_probe:
            pause = min(max(_QUICKEST_PROBE, waited / 10), _SLOWEST_PROBE)
        else:
            pause = min(max(_QUICKEST_RECHECK, waited), _SLOWEST_RECHECK)
        awaits = f"#{self.runner.id}:the broker to take {delivery.channel}"
        news = reason if is_probe and delivery.waiting_since is None else None
        self.claim.record(
            delivery, failure_policy.set_aside(delivery, awaits, since, pause, news), has_run=True
        )
