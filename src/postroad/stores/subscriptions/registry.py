"""Registers services with the store, and reads back what is registered."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from postroad.core.subscriptions.contract import Contract
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers.protocol import Connection
from postroad.stores.log.sensitive_fields import register_sensitive_fields
from postroad.stores.sql import Database, Queries, Session, Setup
from postroad.stores.subscriptions import contracts, renaming, schedules, shards
from postroad.stores.subscriptions.deployment import Deployment
from postroad.stores.subscriptions.registration import Declaration, Registration
from postroad.stores.subscriptions.rekeying import Rekeying

QUERIES = Queries(__file__)


class DeclaredService(NamedTuple):
    """What a bus's code declares."""

    name: str
    retention: float
    subscriptions: Sequence[Subscription]
    propagate: Sequence[str]
    shard: str | None  # as in `1/4`
    contract: Callable[[], Contract] | None

    def registration(self, runs_handlers: bool) -> Registration:
        return Registration(self.name, self.retention, self.subscriptions, runs_handlers, self.propagate)


class Registry:
    def __init__(self, database: Database, prepare: Callable[[Setup, Connection | None], bool]) -> None:
        self._database = database
        self._prepare = prepare

    def register(
        self, service: DeclaredService, *, runs_handlers: bool, tx: Connection | None = None
    ) -> dict[str, int] | None:
        """Migrate the store and register a service. `runs_handlers` is false for a process that only sends.

        Returns the subscriptions' ids by name, or None if this was done in `tx` and may be rolled back.
        """
        registration = service.registration(runs_handlers)
        rekeying = Rekeying(self._database.dialect, service.name, service.subscriptions, registration)

        def set_up(sql: Session, lock: Callable[[], None]) -> None:
            if service.shard or runs_handlers:  # a process that only sends need not know the broker's URL
                shards.record(sql, lock, service.name, service.shard)
            registration(sql, lock)
            (rekeying.rekey if runs_handlers else rekeying.note_sender)(sql, lock)
            if runs_handlers:
                schedules.record(sql, lock, service.name, registration)
            register_sensitive_fields(sql, lock, service.subscriptions)
            if service.contract:
                contracts.record(sql, lock, service.name, service.contract, runs_handlers)

        return registration.ids if self._prepare(set_up, tx) else None

    def rekey(self, service: DeclaredService) -> bool:
        """Give this code's keys to what other code has sent. Returns False if a claim was in the way."""
        registration = service.registration(runs_handlers=True)
        rekeying = Rekeying(self._database.dialect, service.name, service.subscriptions, registration)
        self._prepare(partial(rekeying.rekey, may_refuse=False), None)
        return rekeying.is_complete

    def record_schedules(self, service: DeclaredService) -> None:
        """For the end of a rolling deploy, during which other code may have recorded its own."""
        registration = service.registration(runs_handlers=True)

        def set_up(sql: Session, lock: Callable[[], None]) -> None:
            stored = renaming.read_stored(sql)
            registration.ids = {each.name: each.id for each in stored if each.bus == service.name}
            schedules.record(sql, lock, service.name, registration)

        self._prepare(set_up, None)

    def deployment(self, service: DeclaredService) -> Deployment:
        """This version of a service's code, among others that may be running."""
        return Deployment(self._database, service.registration(runs_handlers=True))

    def buses(self) -> list[str]:
        with self._database.reading() as sql:
            return [name for (name,) in sql(QUERIES.buses)]

    def subscriptions(self, bus: str) -> list[renaming.Stored]:
        with self._database.reading() as sql:
            return [each for each in renaming.read_stored(sql) if each.bus == bus]

    def listeners(self, channel: str) -> dict[int, Declaration]:
        """The subscriptions with a route for exactly this channel, by id."""
        with self._database.reading() as sql:
            rows = sql(QUERIES.listeners, channel=channel)
        return {id: msgspec.json.decode(text, type=Declaration) for id, text in rows}

    def first_names(self) -> dict[int, tuple[str, str]]:
        """The bus and name that each subscription had before any renaming, by its id."""
        with self._database.reading() as sql:
            return {id: (bus, name) for id, bus, name in sql(renaming.QUERIES.first_names)}

    def contracts(self) -> dict[str, Contract]:
        """By bus."""
        with self._database.reading() as sql:
            return contracts.recorded(sql)

    def shard_token(self, bus: str) -> str:
        """A random value that distinguishes this store from another that claims to be the same shard."""
        with self._database.reading() as sql:
            return str(sql(shards.QUERIES.recorded, bus=bus)[0][1])
