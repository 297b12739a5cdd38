"""The middleware that takes the place of the relay's handler: it publishes a claim's messages.

A message leaves the relay's queue only when the broker has confirmed it. Nothing here spends an attempt.
A message that the broker cannot take yet is parked. For each channel, one parked message is retried often
as a probe, and wakes the others once it has gone. So a large parked backlog costs almost nothing.
"""

import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from postroad.brokers.protocol import BEHIND, BrokerError, Departure, Outcome
from postroad.brokers.relay.subscription import Relay
from postroad.core.errors import ClaimLost, StoreUnavailable
from postroad.core.messages import topics
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.outgoing import HANDED_OVER, handed_over_by
from postroad.core.messages.replies import reply_channel
from postroad.core.messages.types import type_named
from postroad.core.waits import BrokerWait
from postroad.sending.service import Service
from postroad.telemetry import tracing
from postroad.worker import failure_policy
from postroad.worker.claim import Claim
from postroad.worker.middleware_protocol import Middleware, ProcessClaim
from postroad.worker.runner import SubscriptionRunner

# All times are in seconds.
_OUTAGE_DELAY = 0.25  # Between claims while every broker is down, so that the relay does not spin.

_EFFICIENT_BATCH = 400  # A larger batch saves the store little more for each message, so it does not linger.
_LINGER_OF_LAG = 0.2  # Lingering adds only a fraction to the delay that messages already have.
_LINGER_PER_MESSAGE = 0.002  # A relay with little traffic has nothing to wait for, and stays prompt.
_MAX_LINGER = 0.1  # The most latency that batching may add.

_PROBE_OF_WAIT = 0.1  # Probing prolongs a wait by about a tenth at most.
_MIN_PROBE_DELAY = 0.25  # Services that start together find each other quickly.
_MAX_PROBE_DELAY = 5.0  # The longest that a message stays parked once its queue exists.
# The other parked messages are retried only in case the probe is gone, such as by expiry or a discard.
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 30.0, 600.0

_STAYS = Outcome("later", 'it has no handler here, and local=True or direction="in" keeps it from the broker')
_NO_BROKER = Outcome("later", "no broker carries this channel: set one, or bind the channel to one")
_RELEASE = Outcome("later", "every broker is out of reach")
_UNREACHABLE = Outcome("later", "its broker is out of reach")


def forwarding(
    service: Service, runner: SubscriptionRunner, runners: Sequence[SubscriptionRunner]
) -> Middleware | None:
    relay = runner.subscription
    return Forwarding(service, relay, runner, runners) if isinstance(relay, Relay) else None


class Forwarding(Middleware):
    """An instance serves one claim."""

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
        self._probed_channels: set[str] = set()
        self._leaving: dict[tuple[str, str], bool] = {}  # by channel and type

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        return self._forward

    async def _forward(self, claim: Claim) -> None:
        deliveries = claim.take_all()
        if len(deliveries) < _EFFICIENT_BATCH:
            self._linger(len(deliveries))
        by_broker: defaultdict[str | None, list[Delivery]] = defaultdict(list)
        for delivery in deliveries:
            if dead := failure_policy.unfit(delivery, self._relay.options):
                _dead_letter(claim, delivery, dead)
            elif self._is_local(delivery):
                claim.record(delivery, None)
            elif not self._may_leave(delivery):
                self._record(claim, delivery, _STAYS)
            else:
                by_broker[self._relay.routing.broker_of(delivery.channel)].append(delivery)
        # A round trip takes as long for one message as for many, so its duration must not limit the size.
        self._runner.sizer.observe(len(deliveries), len(deliveries), 0)
        for broker, batch in by_broker.items():
            for delivery, outcome in zip(batch, self._publish(broker, batch), strict=True):
                self._record(claim, delivery, outcome)

    def _linger(self, count: int) -> None:
        """Delay the next claim while handlers lag, so that it is larger.

        A small batch costs the store nearly as much as a large one, and the handlers need that capacity.
        """
        others = (runner for runner in self._runners if runner is not self._runner)
        oldest = (each.deliveries[0] for runner in others for each in list(runner.executors))
        lag = max((each.claimed_at - each.accepted_at for each in oldest), default=0.0)
        self._runner.pause(min(lag * _LINGER_OF_LAG, count * _LINGER_PER_MESSAGE, _MAX_LINGER))

    def _is_local(self, delivery: Delivery) -> bool:
        """Whether it is an event that stays in the store, such as one on an internal channel."""
        return delivery.kind == "event" and (
            delivery.channel == reply_channel(self._service.name)
            or delivery.channel.startswith(topics.PRIVATE)
            or not self._may_leave(delivery)
        )

    def _may_leave(self, delivery: Delivery) -> bool:
        name = delivery.channel, delivery.type
        if name not in self._leaving:
            declared = type_named(delivery.type)
            self._leaving[name] = self._relay.routing.allows(delivery.channel, "out") and not (
                declared and declared.is_local
            )
        return self._leaving[name]

    def _publish(self, broker: str | None, batch: Sequence[Delivery]) -> list[Outcome]:
        if broker is None:
            return [_NO_BROKER] * len(batch)
        link = self._relay.links[broker]
        departures = [_departure(each, link.service) for each in batch]
        began = time.time_ns()
        try:
            outcomes = link.publish(self._service.store, departures)
        except BrokerError:
            self._record_in_doubt(batch)
            outcomes = None
        if outcomes is not None:
            if spans := tracing.spans():
                spans.sent(link.transport.system, batch, [each.status for each in outcomes], began)
            return outcomes
        # This link may have reconnected already, which is no reason to park its messages.
        if any(each.is_up for each in self._relay.links.values() if each is not link):
            return [_UNREACHABLE] * len(batch)  # Parked, they do not hold up the other brokers' messages.
        self._runner.pause(_OUTAGE_DELAY)
        self._runner.sizer.size = 1  # Claim and release as little as possible during the outage.
        return [_RELEASE] * len(batch)

    def _record_in_doubt(self, batch: Sequence[Delivery]) -> None:
        try:
            self._service.store.relays.record_in_doubt(self._runner.id, [each.message for each in batch])
        except StoreUnavailable:
            raise ClaimLost from None  # The release of a lost claim records the doubt instead.

    def _record(self, claim: Claim, delivery: Delivery, outcome: Outcome) -> None:
        if outcome.status == "confirmed":
            claim.record_published(delivery)
            _wake_parked(claim, delivery)
        elif outcome in (BEHIND, _RELEASE) or claim.is_stopped(delivery.key):
            claim.release(delivery)
        elif outcome.status == "undeliverable":
            dead = failure_policy.dead(delivery, self._relay.options, "undeliverable", outcome.reason)
            _dead_letter(claim, delivery, dead)
        else:
            claim.record(delivery, self._park(delivery, outcome.reason), has_run=True)

    def _park(self, delivery: Delivery, reason: str) -> Transition:
        since = delivery.claimed_at if delivery.waiting_since is None else delivery.waiting_since
        waited, is_probe = delivery.claimed_at - since, delivery.channel not in self._probed_channels
        self._probed_channels.add(delivery.channel)
        if is_probe:
            delay = min(max(_MIN_PROBE_DELAY, waited * _PROBE_OF_WAIT), _MAX_PROBE_DELAY)
        else:
            delay = min(max(_MIN_RETRY_DELAY, waited), _MAX_RETRY_DELAY)
        wait = BrokerWait(self._runner.id, delivery.channel)
        to_log = reason if is_probe and delivery.waiting_since is None else None
        return failure_policy.deferred(delivery, wait, since, delay, to_log)


def _dead_letter(claim: Claim, delivery: Delivery, transition: Transition) -> None:
    claim.record(delivery, transition, has_run=True)
    _wake_parked(claim, delivery)


def _wake_parked(claim: Claim, delivery: Delivery) -> None:
    """If the message was parked, it may have been the probe for the rest of its channel."""
    if wait := delivery.wait:
        claim.wake(wait)


def _departure(delivery: Delivery, bus: str) -> Departure:
    envelope = delivery.envelope()
    earlier = handed_over_by(envelope.headers)
    if delivery.kind != "event" and (delivery.source != bus or earlier):
        headers = {**envelope.headers, HANDED_OVER: " ".join([*earlier, bus])}
        envelope = msgspec.structs.replace(envelope, headers=headers)
    return Departure(envelope, delivery.kind)
