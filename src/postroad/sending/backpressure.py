"""Backpressure: slows down whoever sends to a subscription that is at its `max_pending`.

`Admission` makes a caller's send wait. `Throttle` pauses the claims of a handler that sends there,
since a handler's own messages are never refused.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from postroad.core.coroutines import IOMode
from postroad.core.errors import Overloaded
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.types import type_named
from postroad.core.subscriptions.subscription import Subscription
from postroad.sending.polling import Polling
from postroad.stores.protocol import Accepted, Store
from postroad.stores.queues.backpressure import Destination, Limit

_RECOUNT_AFTER = 1.0  # seconds; a backlog also grows by retries, timers and replays
_PAUSE_PER_MESSAGE = 1e-5  # seconds between counts of a full backlog, so that counting stays cheap
_RELOAD_LIMITS_AFTER = 1.0  # seconds


class _Count(NamedTuple):
    pending: int
    newest: int  # the log's last number at the time
    at: float


class Gauge:
    """Counts a backlog only if the messages accepted since the last count could have filled it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts: dict[int, _Count] = {}

    def room(self, limit: Limit) -> int:
        if last := self._counts.get(limit.subscription):
            age = time.monotonic() - last.at
            room = limit.max_pending - last.pending - (limit.newest - last.newest)
            if room > 0 and age < _RECOUNT_AFTER:
                return room
            if last.pending >= limit.max_pending and age < last.pending * _PAUSE_PER_MESSAGE:
                return 0
        pending = self._store.backpressure.count_pending(limit)
        self._counts[limit.subscription] = _Count(pending, limit.newest, time.monotonic())
        return max(0, limit.max_pending - pending)


class Admission:
    """Holds a send from outside any handler back until its recipients have room."""

    def __init__(self, store: Store, polling: Polling) -> None:
        self._store = store
        self._polling = polling
        self._gauge = Gauge(store)
        self.any_limit = True  # until the store says otherwise

    def update(self, accepted: Accepted) -> None:
        """Every enqueue reports whether the store has limits, so that without any a send checks nothing."""
        self.any_limit = accepted.any_limit

    async def admit(self, messages: Sequence[Outgoing], timeout: float, io_mode: IOMode) -> None:
        """Return when there is room, or raise `Overloaded` after `timeout` seconds."""
        pauses = self._until_room(messages, timeout)
        while (pause := await io_mode.call(next, pauses, None)) is not None:
            await io_mode.sleep(pause)

    def _until_room(self, messages: Sequence[Outgoing], timeout: float) -> Iterator[float]:
        destinations = {(message.channel, message.kind) for message in messages}
        pauses = self._polling(timeout) if timeout else iter(())
        while full := self._full_recipient(destinations):
            if (pause := next(pauses, None)) is None:
                raise Overloaded(
                    f"{full.name} is at its max_pending of {full.max_pending:,} messages, so nothing was "
                    "sent: try again later, run more workers, or raise the limit"
                )
            if not pause:  # something has changed, so the counts are out of date
                self._gauge = Gauge(self._store)
            yield pause

    def _full_recipient(self, destinations: Collection[Destination]) -> Limit | None:
        limits = self._store.backpressure.limits().values()
        self.any_limit = bool(limits)
        recipients = (limit for limit in limits if limit.takes(destinations))
        return next((limit for limit in recipients if not self._gauge.room(limit)), None)


class Throttle:
    """Limits a worker's claims to the room that their handlers' recipients have.

    Who sends to whom is kept in the store, since a cycle may run through several services.
    """

    def __init__(self, store: Store) -> None:
        self._backpressure = store.backpressure
        self._gauge = Gauge(store)
        self._limits: dict[int, Limit] = {}
        self._flows: set[tuple[int, int]] = set()
        self._sent_to: dict[int, set[Destination]] = {}  # by sender, since its last claim
        self._next_reload = 0.0

    def record_sent(self, sender: int, messages: Sequence[Outgoing]) -> None:
        """Learn where a handler sends, as its annotations may not tell."""
        if (destinations := self._sent_to.get(sender)) is not None:
            destinations.update({(message.channel, message.kind) for message in messages})

    def allowance(self, id: int, subscription: Subscription, count_claimed: Callable[[], int]) -> int | None:
        """How many more messages a subscription may claim now, or None for any number."""
        if time.monotonic() >= self._next_reload:
            self._next_reload = time.monotonic() + _RELOAD_LIMITS_AFTER
            self._reload()
        if not self._limits:
            self._sent_to.pop(id, None)
            return None
        self._record_flows(id, subscription)
        if not self._recipients(id):
            return None
        # Before the backlogs are counted, so that a batch that settles meanwhile counts twice and not never.
        claimed = count_claimed()
        self._reload()
        rooms = [
            self._gauge.room(limit) - claimed
            for limit in self._recipients(id)
            if not self._waits_for(limit, id, set())
        ]
        return max(0, min(rooms)) if rooms else None

    def _reload(self) -> None:
        self._limits = self._backpressure.limits()
        if self._limits:
            self._flows = self._backpressure.flows()

    def _record_flows(self, sender: int, subscription: Subscription) -> None:
        sent_to, self._sent_to[sender] = self._sent_to.get(sender, ()), set()
        destinations = [*sent_to, *map(_destination, subscription.emits())]
        for id, limit in self._limits.items():
            if id != sender and (sender, id) not in self._flows and limit.takes(destinations):
                self._backpressure.add_flow(sender, id)
                self._flows.add((sender, id))

    def _recipients(self, sender: int) -> list[Limit]:
        return [limit for id, limit in self._limits.items() if (sender, id) in self._flows]

    def _waits_for(self, limit: Limit, subscription: int, seen: set[int]) -> bool:
        """Whether a chain of full subscriptions leads to this one, so that pausing it would deadlock."""
        seen.add(limit.subscription)
        return any(
            not self._gauge.room(recipient)
            and (recipient.subscription == subscription or self._waits_for(recipient, subscription, seen))
            for recipient in self._recipients(limit.subscription)
            if recipient.subscription not in seen
        )


def _destination(channel: str) -> Destination:
    return channel, declared.kind if (declared := type_named(channel)) else "command"
