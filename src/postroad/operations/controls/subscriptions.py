"""A subscription's life: replay, rename and end."""

from datetime import datetime

from postroad.core.errors import DeclarationError
from postroad.core.handlers.options import Options
from postroad.operations.access import Access, Directory, Refused, now
from postroad.operations.controls.actions import Recording
from postroad.stores.queues import backlog_jobs
from postroad.stores.sql import Queries, Session
from postroad.stores.subscriptions import registration, relays, renaming
from postroad.stores.subscriptions.detours import detours

QUERIES = Queries(__file__)


class Subscriptions:
    """`replay` and `unsubscribe` order work, which `finish` or any running bus then does in steps."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def replay(self, name: str, since: datetime, until: datetime | None = None) -> None:
        """Deliver again the events accepted from `since` to just before `until`, ahead of later ones."""
        with self._access.writing() as sql:
            found = Directory(sql).find(name)
            if not any(route.role in ("subscriber", "tap") for route in found.declaration.routes):
                raise Refused(f"{found.name} takes no events, and a command is never replayed: send it anew")
            end = now(sql) if until is None else min(until.timestamp(), now(sql))
            if since.timestamp() >= end:
                raise Refused("the range is empty: give a start that is in the past, and before its end")
            backlog_jobs.order(sql, "replay", found.id, since=since.timestamp(), until=end)
            self._record(sql, "replay", f"from {since} to {until or 'now'}", found.id)

    def rename(self, name: str, new_name: str) -> None:
        """Its backlog, dead letters and state stay with it."""
        try:
            Options.of(new_name, {})
        except DeclarationError as error:
            raise Refused(str(error)) from None
        with self._access.writing() as sql:
            directory = Directory(sql)
            found = directory.find(name)
            if any((each.bus, each.name) == (found.bus, new_name) for each in directory):
                raise Refused(
                    f"{found.bus}/{new_name} exists already: choose another name, or unsubscribe it"
                )
            renaming.rename(sql, found.id, found.bus, new_name)
            self._record(sql, "rename", f"from {found.name} to {new_name}", found.id)

    def unsubscribe(self, name: str, force: bool = False) -> None:
        """Its commands wait for another handler. Only with `force` does it drop unfinished events."""
        with self._access.writing() as sql:
            found = Directory(sql).find(name)
            if any(found.id in (each.subscription, each.via) for each in detours(sql)):
                raise Refused(f"{found.name} is part of a detour: end that with `postroad detour remove`")
            if not force and sql(QUERIES.has_workers, id=found.id):
                raise Refused(
                    f"running workers still have {found.name}: deploy code without it first, or add --force"
                )
            if not force and sql(QUERIES.would_lose, id=found.id):
                raise Refused(
                    f"{found.name} has unfinished work. To keep it, add was={found.name!r} to the handler "
                    "that takes over; to drop it, add --force"
                )
            relays.give_up(sql, found.id)
            for route in found.declaration.routes:
                registration.drop_route(sql, found.id, route)
            sql(renaming.QUERIES.keep_name, id=found.id)
            for query in (QUERIES.drop_routes, QUERIES.drop_feeds, QUERIES.drop):
                sql(query, id=found.id)
            backlog_jobs.order(sql, "remove", found.id)
            self._record(sql, "unsubscribe", found.full_name, None)

    def finish(self, seconds: float) -> bool:
        """Do the work that was ordered, for up to about this long. Returns whether it is all done."""
        return self._access.store.backlog_jobs.work(seconds)

    def _record(self, sql: Session, verb: str, detail: str, subscription: int | None) -> None:
        Recording(self._access.operator, verb, detail, subscription).write(sql)


def problems(sql: Session) -> list[str]:
    return [renaming.undeclared_warning(bus, name) for bus, name in sql(QUERIES.undeclared)]


def being_reshaped(sql: Session) -> set[tuple[str, str]]:
    """The bus and name of those that claim nothing until a replay or a hand-over is done."""
    return {(bus, name) for bus, name in sql(QUERIES.reshaped)}
