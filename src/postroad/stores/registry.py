"""Tells the store what a bus subscribes to, so that any sender can route to it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from postroad.core import topics
from postroad.core.errors import DeclarationError
from postroad.core.inputs import Route
from postroad.core.messages import MessageType
from postroad.core.subscription import Subscription
from postroad.stores.sql import Queries, Session, json_text

QUERIES = Queries(__file__)


class Declaration(msgspec.Struct):
    """What the store knows of a subscription's code, for operators who do not have it."""

    pattern: str
    routes: list[Route]
    emits: list[str]
    sorts: bool
    concurrency: int | None
    rate: float | None
    max_pending: int | None

    @classmethod
    def of(cls, subscription: Subscription, bus: str) -> "Declaration":
        options = subscription.options
        return cls(
            subscription.pattern,
            subscription.routes(bus),
            subscription.emits(),
            subscription.sorts,
            options.concurrency,
            options.rate,
            options.max_pending,
        )


class _Channel(NamedTuple):
    name: str
    type: str
    kind: str
    version: int
    key_fields: str
    id_fields: str

    @classmethod
    def of(cls, name: str, declared: MessageType) -> "_Channel":
        key, id = (
            json_text([declared.json_names[field] for field in fields])
            for fields in (declared.key_fields, declared.id_fields)
        )
        return cls(name, declared.name, declared.kind, declared.version, key, id)


class Registration:
    """A `Setup` that registers a bus, and then has its subscriptions' `ids` by name.

    Only a process that runs the handlers is `in_charge`. A mere sender may be a version behind, so
    it adds what is missing and takes nothing away.
    """

    def __init__(
        self, bus: str, retention: float, subscriptions: Sequence[Subscription], in_charge: bool
    ) -> None:
        self._bus = bus
        self._retention = retention
        self._in_charge = in_charge
        self._declared = {each.name: Declaration.of(each, bus) for each in subscriptions}
        self._former_names = {each.name: each.options.was for each in subscriptions}
        self._channels = {
            _Channel.of(name, expected[0])
            for each in subscriptions
            for name, expected in each.inputs.channels.items()
            if len(expected) == 1
        }
        self.ids: dict[str, int] = {}

    def __call__(self, sql: Session, lock: Callable[[], None]) -> None:
        if self._is_current(sql):
            return
        lock()
        sql(QUERIES.set_retention, bus=self._bus, retention=self._retention)
        for channel in sorted(self._channels):
            sql(QUERIES.set_channel, **channel._asdict())
        for name in self._declared:
            self._register(sql, name)

    def _is_current(self, sql: Session) -> bool:
        stored = {name: (id, text) for id, bus, name, text in sql(QUERIES.subscriptions) if bus == self._bus}
        self.ids = {name: stored[name][0] for name in self._declared if name in stored}
        return (
            all(
                name in stored and stored[name][1] == json_text(each) for name, each in self._declared.items()
            )
            and [tuple(row) for row in sql(QUERIES.retention, bus=self._bus)] == [(self._retention,)]
            and self._channels <= set(sql(QUERIES.channels, names=[each.name for each in self._channels]))
        )

    def _register(self, sql: Session, name: str) -> None:
        declared = self._declared[name]
        stored = {f"{bus}/{known}": (id, text) for id, bus, known, text in sql(QUERIES.subscriptions)}
        id, text = stored.get(f"{self._bus}/{name}", (None, ""))
        is_new = id is None
        if id is None:
            id = (
                self._predecessor(sql, name, stored) or sql(QUERIES.subscribe, bus=self._bus, name=name)[0][0]
            )
            sql(QUERIES.rename, id=id, bus=self._bus, name=name)
        self.ids[name] = id
        if is_new or self._in_charge:
            sql(QUERIES.drop_routes, id=id)
        else:
            running = msgspec.json.decode(text, type=Declaration)
            running.routes = list(dict.fromkeys(running.routes + declared.routes))
            declared = running
        limits = {
            "concurrency": declared.concurrency,
            "rate": declared.rate,
            "max_pending": declared.max_pending,
        }
        sql(QUERIES.declare, id=id, declaration=json_text(declared), **limits)
        for route in self._declared[name].routes:
            self._add_route(sql, id, name, route, declared.sorts)

    def _predecessor(self, sql: Session, name: str, stored: dict[str, tuple[int, str]]) -> int | None:
        """The subscription that this one continues: the one it names, or its command's last handler."""
        if was := self._former_names[name]:
            former = stored.get(was if "/" in was else f"{self._bus}/{was}")
            if former:
                return former[0]
        for route in self._declared[name].routes:
            for id, bus, rival in sql(QUERIES.rivals, **route._asdict()):
                if bus == self._bus and rival not in self._declared:
                    return int(id)
        return None

    def _add_route(self, sql: Session, id: int, name: str, route: Route, sorts: bool) -> None:
        for rival_id, bus, rival in sql(QUERIES.rivals, **route._asdict()):
            if rival_id == id:
                continue
            if bus != self._bus or rival not in self._declared:
                raise DeclarationError(
                    f"{name}: {route.topic!r} can have only one handler, and in this store that is "
                    f"{bus}/{rival}. To take over from it, with its backlog, add was='{bus}/{rival}'"
                )
            sql(QUERIES.drop_route, id=rival_id, topic=route.topic)
        is_pattern = topics.is_pattern(route.topic)
        sql(
            QUERIES.add_route,
            id=id,
            sorts=sorts,
            rough_like=topics.rough_like(route.topic) if is_pattern else None,
            regex=topics.regex(route.topic) if is_pattern else None,
            **route._asdict(),
        )
