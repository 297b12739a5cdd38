"""Works out which stored subscription each declared one is, so that no backlog is stranded by a rename."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.handlers.options import Options
from postroad.core.messages import topics
from postroad.core.subscriptions.inputs import Route
from postroad.stores.queues import backlog_jobs
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_CLOCK_SKEW = 60.0


class Stored(NamedTuple):
    id: int
    bus: str
    name: str
    declaration: str
    undeclared: bool

    @property
    def pattern(self) -> str:
        return str(msgspec.json.decode(self.declaration or "{}").get("pattern", ""))

    @property
    def full_name(self) -> str:
        return f"{self.bus}/{self.name}"


def read_stored(sql: Session) -> list[Stored]:
    return [Stored(*row) for row in sql(QUERIES.stored)]


def undeclared_warning(bus: str, name: str) -> str:
    return (
        f"{bus}/{name} is no longer in the code, so its messages pile up unhandled. If it was renamed, add "
        f"was={name!r} to its handler; if it is gone for good, run `postroad unsubscribe {bus}/{name}`"
    )


def rename(sql: Session, id: int, bus: str, name: str) -> None:
    sql(QUERIES.keep_name, id=id)
    sql(QUERIES.rename, id=id, bus=bus, name=name)


class NameMatcher:
    def __init__(
        self,
        sql: Session,
        bus: str,
        options: Mapping[str, Options],
        routes: Mapping[str, Sequence[Route]],
        runs_handlers: bool,
    ) -> None:
        self._sql = sql
        self._bus = bus
        self._options = options
        self._routes = routes
        self._runs_handlers = runs_handlers
        stored = read_stored(sql)
        self._ids = {each.name: each.id for each in stored if each.bus == bus and each.name in options}
        self._unclaimed = {each.id: each for each in stored if each.id not in self._ids.values()}
        self._former = {name: id for owner, name, id in sql(QUERIES.former_names) if owner == bus}

    def ids(self) -> dict[str, int]:
        """By name. A process that only sends leaves out those that a worker must match first."""
        for name in self._missing():
            self._continue(name, self._named_by_was(name))
        for name in self._missing() if self._runs_handlers else ():
            self._continue(name, self._once_named(name) or next(self._predecessors(name, "handler"), None))
        for name in self._missing():
            if self._may_start_afresh(name):
                self._subscribe(name)
        return {name: self._ids[name] for name in self._options if name in self._ids}

    def _missing(self) -> list[str]:
        return [name for name in self._options if name not in self._ids]

    def _continue(self, name: str, predecessor: Stored | None) -> None:
        if predecessor:
            self._ids[name] = self._unclaimed.pop(predecessor.id).id
            rename(self._sql, predecessor.id, self._bus, name)

    def _named_by_was(self, name: str) -> Stored | None:
        was = self._options[name].was
        if was is None:
            return None
        bus, _, former = was.rpartition("/")
        wanted = (bus or self._bus, former)
        if wanted[0] == self._bus and former != name and former in self._ids:
            raise DeclarationError(
                f"{name}: was={was!r} names a subscription that the code still has, and two cannot share "
                "one backlog: rename or remove that one"
            )
        return next((each for each in self._unclaimed.values() if (each.bus, each.name) == wanted), None)

    def _once_named(self, name: str) -> Stored | None:
        """A deploy that is rolled back finds its backlog under the newer name."""
        renamed = self._unclaimed.get(self._former.get(name, 0))
        return renamed if renamed and renamed.bus == self._bus else None

    def _predecessors(self, name: str, role: str) -> Iterator[Stored]:
        """This bus's undeclared subscriptions that take some of the same messages, in that role."""
        own = [route.topic for route in self._routes[name] if route.role == role]
        for id, topic, theirs in sorted(self._sql(QUERIES.routes)):
            stored = self._unclaimed.get(id)
            if (
                stored
                and (stored.bus, theirs) == (self._bus, role)
                and any(_overlap(topic, at) for at in own)
            ):
                yield stored

    def _may_start_afresh(self, name: str) -> bool:
        predecessor = next(self._predecessors(name, "subscriber"), None)
        if not self._runs_handlers:
            return not (predecessor or name in self._former or any(self._predecessors(name, "handler")))
        if predecessor:
            raise DeclarationError(
                f"{name} is new, and takes the events of {predecessor.name}, which is no longer in the code. "
                f"If it was renamed, add was={predecessor.name!r} to keep its backlog. If not, run "
                f"`postroad unsubscribe {predecessor.full_name}` first"
            )
        return True

    def _subscribe(self, name: str) -> None:
        start = self._options[name].start
        since = start.timestamp() if isinstance(start, datetime) else 0.0
        if since > self._sql(QUERIES.now)[0][0] + _CLOCK_SKEW:
            raise DeclarationError(f"{name}: start= is in the future: give a time that has passed, or 'now'")
        self._ids[name] = self._sql(QUERIES.subscribe, bus=self._bus, name=name)[0][0]
        if start != "now":
            backlog_jobs.create(self._sql, "replay", self._ids[name], since=since)


def _overlap(first: str, second: str) -> bool:
    return topics.matches(first, second) or topics.matches(second, first)
