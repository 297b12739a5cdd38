"""Ends an infinite loop of messages that cause each other, and shows the loop in the error."""

from contextlib import suppress

from postroad.core.errors import StoreError
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.stores.protocol import Store
from postroad.worker.middleware_protocol import Middleware, Step
from postroad.worker.runtime import Runtime

_LONGEST_TRAIL = 20


class TooManyHops(Reject):
    """The error recorded for a handler that would have carried a chain past `max_hops`."""


class HopLimit(Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def around_step(self, step: Step) -> Step:
        runtime, max_hops = self._runtime, self._runtime.app.max_hops

        async def limited(work: UnitOfWork) -> None:
            await step(work)
            if work.outgoing and _goes_too_far(work, max_hops):
                raise await runtime.blocking(_too_many_hops, runtime.store, work, max_hops)

        return limited


def _goes_too_far(work: UnitOfWork, max_hops: int) -> bool:
    """Only the handler that prolongs the chain is stopped. One that just listens to it is not."""
    if work.members:
        # What a batch sends has no single cause. The shortest chain counts, or fresh messages that
        # share a batch with old ones would inherit their length.
        hops = min(delivery.hops for delivery in work.deliveries) + 1
        for outgoing in work.outgoing:
            if outgoing.cause is None and not outgoing.is_delayed:
                outgoing.hops = hops
    elif work.delivery.hops < max_hops:
        return False
    return any(outgoing.hops > max_hops for outgoing in work.outgoing)


def _too_many_hops(store: Store, work: UnitOfWork, max_hops: int) -> TooManyHops:
    sent = max(work.outgoing, key=lambda outgoing: outgoing.hops)
    last = f"{work.scope.options.name} -> {sent.channel}"
    trail = [last]
    number: int | None = work.delivery.message
    with suppress(StoreError):
        while len(trail) < _LONGEST_TRAIL and number and (origin := store.log.origin(number)):
            channel, sender, number = origin
            trail.append(f"{sender} -> {channel}" if sender else channel)
            if trail[-1] == last:
                break
    return TooManyHops(
        f"a chain of messages passed {max_hops:,} hops, ending in {' -> '.join(reversed(trail))}. "
        "End the loop. If the chain is meant to be this long, retry this letter or raise the bus's max_hops="
    )
