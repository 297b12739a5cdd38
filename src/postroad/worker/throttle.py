"""Pauses a handler while a subscription that it sends to is at its `max_pending`."""

import time

from postroad.core.messages import type_named
from postroad.stores.backpressure import QUERIES, Destination, Gauge, Limit, read_limits
from postroad.stores.protocol import Store
from postroad.stores.sql import Session
from postroad.worker.runner import SubscriptionRunner

_LOOK_FOR_LIMITS = 1.0


class Throttle:
    """Who feeds whom is kept in the store, since a cycle may run through several services."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._gauge = Gauge()
        self._limits: dict[int, Limit] = {}
        self._feeds: set[tuple[int, int]] = set()
        self._next_look = 0.0

    def allowance(self, runner: SubscriptionRunner) -> int | None:
        """How many more messages the runner may claim now, or None for any number."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_FOR_LIMITS
            with self._store.reading() as sql:
                self._look(sql)
        if not self._limits:
            runner.sent_to = None
            return None
        self._record_feeds(runner)
        if not self._fed_by(runner.id):
            return None
        # Before the count, so that a batch that settles meanwhile is counted twice and not missed.
        in_hand = sum(len(each.deliveries) for each in list(runner.executors))
        with self._store.reading() as sql:
            self._look(sql)
            rooms = [
                self._gauge.room(sql, limit) - in_hand
                for limit in self._fed_by(runner.id)
                if not self._waits_for(sql, limit, runner.id, set())
            ]
        return max(0, min(rooms)) if rooms else None

    def _look(self, sql: Session) -> None:
        self._limits = read_limits(sql)
        if self._limits:
            self._feeds = {(sender, recipient) for sender, recipient in sql(QUERIES.feeds)}

    def _record_feeds(self, runner: SubscriptionRunner) -> None:
        sent_to, runner.sent_to = runner.sent_to, set()
        destinations = _declared_destinations(runner) + list(sent_to or ())
        for id, limit in self._limits.items():
            if id != runner.id and (runner.id, id) not in self._feeds and limit.takes(destinations):
                with self._store.writing() as sql:
                    sql(QUERIES.add_feed, sender=runner.id, recipient=id)
                self._feeds.add((runner.id, id))

    def _fed_by(self, sender: int) -> list[Limit]:
        return [limit for id, limit in self._limits.items() if (sender, id) in self._feeds]

    def _waits_for(self, sql: Session, limit: Limit, subscription: int, seen: set[int]) -> bool:
        """Whether a chain of full subscriptions leads to this one, so that pausing it would deadlock."""
        seen.add(limit.subscription)
        return any(
            not self._gauge.room(sql, fed)
            and (fed.subscription == subscription or self._waits_for(sql, fed, subscription, seen))
            for fed in self._fed_by(limit.subscription)
            if fed.subscription not in seen
        )


def _declared_destinations(runner: SubscriptionRunner) -> list[Destination]:
    channels = runner.subscription.emits()
    return [(name, declared.kind if (declared := type_named(name)) else "command") for name in channels]
