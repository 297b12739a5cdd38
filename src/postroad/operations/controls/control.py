"""The control bus. Its settings are in the store, where every claim reads them and restarts keep them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from postroad.core.errors import DeclarationError
from postroad.operations.access import Access, Directory, NotFound, Refused, Registered
from postroad.operations.controls.actions import Recording
from postroad.stores.sql import Queries, Session
from postroad.stores.subscriptions import detours

QUERIES = Queries(__file__)

MAX_CONCURRENCY = 10_000
MIN_RATE, MAX_RATE = 1e-6, 1e9


class Detour(msgspec.Struct):
    subscription: str
    via: str
    channels: list[str]
    exit: str


class _NotEmpty(Refused):
    """Rolls the lifting of a detour back."""


class Control:
    def __init__(self, access: Access) -> None:
        self._access = access

    @contextmanager
    def _acting(self, verb: str, subscription: str, detail: str = "") -> Iterator[tuple[Session, Registered]]:
        with self._access.writing() as sql:
            found = Directory(sql).find(subscription)
            yield sql, found
            Recording(self._access.operator, verb, detail, found.id).write(sql)

    def pause(self, subscription: str) -> None:
        """What is running finishes. Messages are still accepted."""
        with self._acting("pause", subscription) as (sql, found):
            sql(QUERIES.pause, id=found.id, paused=True)

    def resume(self, subscription: str) -> None:
        with self._acting("resume", subscription) as (sql, found):
            sql(QUERIES.pause, id=found.id, paused=False)

    def set_concurrency(self, subscription: str, concurrency: int | None) -> None:
        """Across all workers. None goes back to what the code declares."""
        if concurrency is not None and not 1 <= concurrency <= MAX_CONCURRENCY:
            raise Refused(f"concurrency is from 1 to {MAX_CONCURRENCY:,}: to stop a subscription, pause it")
        with self._acting("concurrency", subscription, str(concurrency or "as declared")) as (sql, found):
            value = concurrency or found.declaration.concurrency
            sql(QUERIES.concurrency, id=found.id, override=concurrency, value=value)

    def set_rate(self, subscription: str, rate: float | None) -> None:
        """Messages a second, across all workers. None goes back to what the code declares."""
        if rate is not None and not MIN_RATE <= rate <= MAX_RATE:
            raise Refused(f"a rate is from {MIN_RATE:f} to {MAX_RATE:,.0f}: to stop a subscription, pause it")
        with self._acting("rate", subscription, f"{rate:g}" if rate else "as declared") as (sql, found):
            sql(QUERIES.rate, id=found.id, override=rate, value=rate or found.declaration.rate)

    def detours(self) -> list[Detour]:
        with self._access.reading() as sql:
            name = Directory(sql).name
            return [Detour(name(id), name(via), moved, exit) for id, via, exit, moved in detours.detours(sql)]

    def add_detour(self, subscription: str, via: str) -> None:
        """From now on the subscription's messages go to `via`, and it gets what that sends."""
        with self._acting("detour", subscription, f"via {via}") as (sql, found):
            through = Directory(sql).find(via)
            exit = _exit(sql, found, through)
            roles = {route.role for route in found.declaration.routes}
            if not roles or roles & {"tap", "relay"}:
                raise Refused(f"{found.name} only takes copies, so it has no messages of its own to detour")
            role = "handler" if "handler" in roles else "subscriber"
            sql(QUERIES.add_exit, id=found.id, topic=exit, role=role, sorts=found.declaration.sorts)
            try:
                detours.lay(sql, found.id, through.id, exit)
            except DeclarationError as error:
                raise Refused(str(error)) from None

    def remove_detour(self, subscription: str, patience: float = 10.0) -> None:
        """Waits for a moment when the filter has nothing in line, which later messages would overtake."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return self._lift(subscription)
            except _NotEmpty:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.05)

    def _lift(self, subscription: str) -> None:
        with self._acting("end detour", subscription) as (sql, found):
            detour = next((each for each in detours.detours(sql) if each.subscription == found.id), None)
            if detour is None:
                raise NotFound(f"{found.name} has no detour")
            if sql(QUERIES.unfinished, id=detour.via):
                raise _NotEmpty(
                    f"{Directory(sql).name(detour.via)} still has messages that later ones would overtake: "
                    "mend its dead letters or pause the senders, and let it catch up"
                )
            detours.lift(sql, detour)


def _exit(sql: Session, found: Registered, through: Registered) -> str:
    taken = {id for each in detours.detours(sql) for id in (each.subscription, each.via)}
    if found.id == through.id or taken & {found.id, through.id}:
        raise Refused(
            "a detour takes two subscriptions, and neither may be part of another: see `detour list`"
        )
    sends = through.declaration.emits
    if len(sends) != 1 or sends[0] in (*found.topics, *through.topics):
        raise Refused(
            f"{through.name} must send to one channel of its own: give it a to=, and start it again"
        )
    if any(id != found.id for (id,) in sql(QUERIES.takers, topic=sends[0])):
        raise Refused(f"another handler takes {sends[0]}: give {through.name} a to= of its own")
    return sends[0]
