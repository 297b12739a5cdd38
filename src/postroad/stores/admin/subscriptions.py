"""Subscriptions, their routes, and the controls that an operator sets on them."""

from collections.abc import Iterator

import msgspec

from postroad.core.subscriptions.contract import Contract
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.queues import backlog_jobs
from postroad.stores.sql import Answer, Queries, Session
from postroad.stores.subscriptions import contracts, detours, registration, relays, renaming
from postroad.stores.subscriptions.detours import Detour, Returned
from postroad.stores.subscriptions.registration import Declaration

QUERIES = Queries(__file__)

NO_HANDLER_ID = 0  # stands for the subscription of a command whose channel has no handler


class StoredSubscription(msgspec.Struct):
    id: int
    bus: str
    name: str
    declaration: Declaration
    paused: bool
    undeclared: bool  # the deployed code no longer has it
    concurrency: int | None
    rate: float | None
    concurrency_override: int | None
    rate_override: float | None

    @property
    def full_name(self) -> str:
        return f"{self.bus}/{self.name}"

    @property
    def topics(self) -> list[str]:
        return [route.topic for route in self.declaration.routes]


class StoredRoute(msgspec.Struct):
    subscription: int
    topic: str
    role: str
    since: int  # Messages up to this number were there before the route.
    until: int | None = None  # On a former route, messages after this number came too late for it.

    def took(self, message: int) -> bool:
        return self.since < message and (self.until is None or message <= self.until)


class StoredChannel(msgspec.Struct):
    name: str
    kind: str
    type: str


class SubscriptionReader(QueryGroup):
    def all(self) -> list[StoredSubscription]:
        """Ordered by bus and name."""
        decode = msgspec.json.Decoder(Declaration).decode
        return [
            StoredSubscription(id, bus, name, decode(declaration), bool(paused), bool(undeclared), *limits)
            for id, bus, name, declaration, paused, undeclared, *limits in self._sql(QUERIES.all)
        ]

    def routes(self) -> list[StoredRoute]:
        return self._records(StoredRoute, QUERIES.routes)

    def former_routes(self) -> list[StoredRoute]:
        return self._records(StoredRoute, QUERIES.former_routes)

    def channels(self) -> list[StoredChannel]:
        return self._records(StoredChannel, QUERIES.channels)

    def contracts(self) -> dict[str, Contract]:
        """By bus."""
        return contracts.recorded(self._sql)

    def detours(self) -> list[Detour]:
        return detours.detours(self._sql)

    def with_backlog_jobs(self) -> set[int]:
        """The subscriptions that claim nothing until a replay or a hand-over of commands is done."""
        return set(self._column(QUERIES.with_backlog_jobs))

    def has_workers(self, id: int) -> bool:
        return bool(self._sql(QUERIES.has_workers, id=id))

    def removal_loses_work(self, id: int) -> bool:
        """Whether it has unfinished events or open pattern state. Commands survive a removal."""
        return bool(self._sql(QUERIES.removal_loses_work, id=id))


class SubscriptionWriter(SubscriptionReader):
    def __init__(self, sql: Session, answer: Answer) -> None:
        super().__init__(sql)
        self._answer = answer

    def set_paused(self, id: int, paused: bool) -> bool:
        """Returns whether that changed anything."""
        return bool(self._sql(QUERIES.set_paused, id=id, paused=paused))

    def override_concurrency(self, subscription: StoredSubscription, override: int | None) -> None:
        """None restores the declared value."""
        value = override or subscription.declaration.concurrency
        self._sql(QUERIES.override_concurrency, id=subscription.id, override=override, value=value)

    def override_rate(self, subscription: StoredSubscription, override: float | None) -> None:
        """None restores the declared value."""
        value = override or subscription.declaration.rate
        self._sql(QUERIES.override_rate, id=subscription.id, override=override, value=value)

    def add_detour(self, detour: Detour) -> bool:
        """Returns False if the subscription has one already."""
        return detours.add(self._sql, detour)

    def remove_detour(self, id: int) -> int | None:
        """Returns the filter, if there was a detour. `take_back` must follow."""
        return detours.remove(self._sql, id)

    def take_back(self, id: int, via: int) -> Iterator[list[Returned]]:
        """Give a subscription the messages that its filter still has, a part at each step."""
        return detours.take_back(self._sql, self._answer, id, via)

    def request_replay(self, id: int, since: float, until: float) -> None:
        backlog_jobs.create(self._sql, "replay", id, since=since, until=until)

    def request_broker_replay(self, id: int, since: float) -> None:
        backlog_jobs.create(self._sql, "from broker", id, since=since)

    def rename(self, subscription: StoredSubscription, name: str) -> None:
        renaming.rename(self._sql, subscription.id, subscription.bus, name)

    def remove(self, subscription: StoredSubscription) -> None:
        """Backlog jobs then hand its commands over, and delete its events and state."""
        id = subscription.id
        relays.give_up(self._sql, id)
        for route in subscription.declaration.routes:
            registration.drop_route(self._sql, id, route)
        for query in renaming.QUERIES.keep_name, QUERIES.delete_routes, QUERIES.delete_links, QUERIES.delete:
            self._sql(query, id=id)
        backlog_jobs.create(self._sql, "remove", id)
