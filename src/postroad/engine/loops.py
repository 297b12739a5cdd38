"""Ends an exchange of messages that would otherwise go on for ever, and shows its loop."""

from contextlib import suppress

from postroad.core.errors import StoreError
from postroad.core.signals import Reject
from postroad.core.turn import Turn
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

_LONGEST_TRAIL = 20


class TooManyHops(Reject):
    """The error recorded for a handler that would have carried a chain past `max_hops`."""


def goes_too_far(turn: Turn, max_hops: int) -> bool:
    """Only the handler that prolongs the chain is stopped. One that just listens to it is not."""
    if turn.members:
        # What a batch sends has no single cause. The shortest chain counts, or fresh messages that
        # share a batch with old ones would inherit their length.
        hops = min(delivery.hops for delivery in turn.deliveries) + 1
        for outgoing in turn.outgoing:
            if outgoing.cause is None and not outgoing.delay:
                outgoing.hops = hops
    elif turn.delivery.hops < max_hops:
        return False
    return any(outgoing.hops > max_hops for outgoing in turn.outgoing)


def too_many_hops(store: Store, turn: Turn, max_hops: int) -> TooManyHops:
    sent = max(turn.outgoing, key=lambda outgoing: outgoing.hops)
    last = f"{turn.scope.subscription.name} -> {sent.channel}"
    trail = [last]
    with suppress(StoreError), store.reading() as sql:
        seq = turn.delivery.message
        while len(trail) < _LONGEST_TRAIL and (rows := sql(QUERIES.cause, seq=seq)):
            [(channel, sender, seq)] = rows
            trail.append(f"{sender} -> {channel}" if sender else channel)
            if trail[-1] == last:
                break
    return TooManyHops(
        f"a chain of messages passed {max_hops:,} hops, ending in {' -> '.join(reversed(trail))}. "
        "End the loop. If the chain is meant to be this long, retry this letter or raise the bus's max_hops="
    )
