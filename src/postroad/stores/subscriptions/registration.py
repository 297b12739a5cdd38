"""Tells the store what a bus subscribes to, so that any sender can route to it."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.messages import topics
from postroad.core.messages.types import MessageType
from postroad.core.serialization.schemas import field_traits
from postroad.core.subscriptions.inputs import Route
from postroad.core.subscriptions.subscription import Subscription
from postroad.stores.queues import backlog_jobs
from postroad.stores.sql import Queries, Session, json_text
from postroad.stores.subscriptions import detours, relays
from postroad.stores.subscriptions.key_definitions import KeyRecord, key_digest
from postroad.stores.subscriptions.renaming import NameMatcher, read_stored

QUERIES = Queries(__file__)


class Declaration(msgspec.Struct, rename={"rekeys": "sorts"}):
    """What the store knows of a subscription's code, for operators who do not have it."""

    pattern: str
    routes: list[Route]
    emits: list[str]
    rekeys: bool
    concurrency: int | None
    rate: float | None
    max_pending: int | None
    dropped: list[str] = []  # topics that it once took, which older code must not bring back
    propagate: list[str] = []  # the headers that its bus passes on
    keys: KeyRecord = KeyRecord()  # kept by `Rekeying`
    tenant_concurrency: int | None = None
    tenant_rate: float | None = None
    can_filter: bool = True
    on_dead: str = "hold"
    continues_on: list[str] = []

    @classmethod
    def of(cls, subscription: Subscription, bus: str, propagate: Sequence[str] = ()) -> "Declaration":
        options = subscription.options
        return cls(
            subscription.pattern,
            subscription.routes(bus),
            subscription.emits(),
            subscription.rekeys,
            options.concurrency,
            options.rate,
            options.max_pending,
            propagate=list(propagate),
            tenant_concurrency=options.tenant_concurrency,
            tenant_rate=options.tenant_rate,
            can_filter=subscription.can_filter,
            on_dead=options.on_dead,
            continues_on=list(subscription.continues_on),
        )

    def is_same(self, stored: str) -> bool:
        return bool(stored) and msgspec.structs.replace(_decode(stored), dropped=[], keys=self.keys) == self


_decode = msgspec.json.Decoder(Declaration).decode


class _Channel(NamedTuple):
    name: str
    type: str
    kind: str
    version: int
    key_fields: str  # JSON: the traits of each field, by its name
    id_fields: str
    tenant_fields: str
    priority: int

    @classmethod
    def of(cls, name: str, declared: MessageType) -> "_Channel":
        key, id, tenant = (
            json_text({each: field_traits(declared.schema, each) for each in declared.written(fields)})
            for fields in (declared.key_fields, declared.id_fields, declared.tenant_fields)
        )
        return cls(name, declared.name, declared.kind, declared.version, key, id, tenant, declared.priority)


class Registration:
    """A `Setup` that registers a bus, and then has its subscriptions' `ids` by name.

    `runs_handlers` is true for a worker and its supervisor. A process that only sends may be a version
    behind, so it adds only what the store never had, and takes nothing away. In a rolling deploy a worker may
    be behind too, so while workers with other code run, it keeps their event routes.
    """

    def __init__(
        self,
        bus: str,
        retention: float,
        subscriptions: Sequence[Subscription],
        runs_handlers: bool,
        propagate: Sequence[str] = (),
    ) -> None:
        self._bus = bus
        self._retention = retention
        self._runs_handlers = runs_handlers
        self._declared = {each.name: Declaration.of(each, bus, propagate) for each in subscriptions}
        self._options = {each.name: each.options for each in subscriptions}
        self._subscriptions = subscriptions
        self._routes = {name: each.routes for name, each in self._declared.items()}
        self._channels = {
            _Channel.of(name, expected[0])
            for each in subscriptions
            for name, expected in each.inputs.channels.items()
            if len(expected) == 1
        }
        self.timetables = {each.name: each.timetable for each in subscriptions if each.timetable}
        self.ids: dict[str, int] = {}

    @cached_property
    def _code(self) -> str:
        keys = [key_digest(each) for each in self._subscriptions]
        return hashlib.sha256(json_text([self._routes, keys, self.timetables]).encode()).hexdigest()[:16]

    def other_code(self, sql: Session) -> set[int]:
        """The bus's workers that are not known to declare the same routes, keys and timetables."""
        return {worker for (worker,) in sql(QUERIES.other_code, bus=self._bus, code=self._code)}

    def extra_topics(self, sql: Session) -> dict[str, list[str]]:
        """By subscription, the topics that the store has for it and this code does not."""
        extra: dict[str, list[str]] = {}
        for each in read_stored(sql):
            if each.bus == self._bus and each.name in self._routes and each.declaration:
                for route in _decode(each.declaration).routes:
                    if route.role == "subscriber" and route not in self._routes[each.name]:
                        extra.setdefault(each.name, []).append(route.topic)
        return extra

    def set_code(self, sql: Session, workers: set[int]) -> None:
        sql(QUERIES.set_code, workers=list(workers), code=self._code)

    def __call__(self, sql: Session, lock: Callable[[], None]) -> None:
        if self._is_current(sql):
            return
        lock()
        sql(
            QUERIES.set_retention, bus=self._bus, retention=self._retention, runs_handlers=self._runs_handlers
        )
        for channel in sorted(self._channels):
            sql(QUERIES.set_channel, **channel._asdict(), runs_handlers=self._runs_handlers)
        self.ids = NameMatcher(sql, self._bus, self._options, self._routes, self._runs_handlers).ids()
        # All give their routes up before any takes one, as a command may move between two of them.
        for name in self.ids:
            self._declare(sql, name)
        for name in self.ids:
            for route in self._routes[name]:
                self._add_route(sql, name, route)
        relays.offer_waiting(sql)
        if self._runs_handlers:
            sql(QUERIES.mark_undeclared, bus=self._bus, declared=[0, *self.ids.values()])

    def _is_current(self, sql: Session) -> bool:
        stored = {each.name: each for each in read_stored(sql) if each.bus == self._bus}
        self.ids = {name: stored[name].id for name in self._declared if name in stored}
        return (
            all(
                name in stored and each.is_same(stored[name].declaration)
                for name, each in self._declared.items()
            )
            and not (
                self._runs_handlers
                and any(each.undeclared == (name in self._declared) for name, each in stored.items())
            )
            and [tuple(row) for row in sql(QUERIES.retention, bus=self._bus)] == [(self._retention,)]
            and self._channels <= set(sql(QUERIES.channels, names=[each.name for each in self._channels]))
        )

    def _declare(self, sql: Session, name: str) -> None:
        id, declared = self.ids[name], self._declared[name]
        if before := _read_declaration(sql, id):
            if not self._runs_handlers:
                return
            dropped = set(before.dropped)
            for route in before.routes:
                # A pattern's timers and replies may still be on their way to a former name.
                if route in declared.routes or route.topic.startswith(topics.PRIVATE):
                    continue
                is_event_route = route.role == "subscriber" and route.topic not in dict(self._routes[name])
                if is_event_route and self.other_code(sql):
                    declared = msgspec.structs.replace(declared, routes=[*declared.routes, route])
                else:
                    drop_route(sql, id, route)
                    dropped.add(route.topic)
            declared = msgspec.structs.replace(
                declared, dropped=sorted(dropped - dict(declared.routes).keys()), keys=before.keys
            )
            sql(QUERIES.set_rekeys, id=id, rekeys=declared.rekeys)
            if before != declared:
                sql(QUERIES.forget_flows, id=id)
        elif not self._runs_handlers:
            declared = msgspec.structs.replace(declared, routes=[])  # it may not get all of its routes
        sql(QUERIES.declare, id=id, declaration=json_text(declared))
        sql(
            QUERIES.set_limits,
            id=id,
            concurrency=declared.concurrency,
            rate=declared.rate,
            max_pending=declared.max_pending,
            tenant_concurrency=declared.tenant_concurrency,
            tenant_rate=declared.tenant_rate,
        )

    def _add_route(self, sql: Session, name: str, route: Route) -> None:
        id = self.ids[name]
        declared = _read_declaration(sql, id)
        assert declared
        if route.topic in declared.dropped:
            return  # this process only sends, or `_declare` would have taken the topic off that list
        for other_id, bus, other, role in sql(QUERIES.other_handlers, **route._asdict()):
            if other_id == id:
                continue
            if bus != self._bus and self._options[name].was != f"{bus}/{other}":
                raise DeclarationError(
                    f"{name}: {route.topic!r} can have only one handler, and in this store that is "
                    f"{bus}/{other}. To take over from it, with its backlog, add was='{bus}/{other}'"
                )
            if not self._runs_handlers:
                return  # the other handler collects the messages until a worker takes them over
            drop_route(sql, other_id, Route(route.topic, role))
        is_pattern = topics.is_pattern(route.topic)
        is_new = sql(
            QUERIES.add_route,
            id=id,
            rekeys=declared.rekeys,
            rough_like=topics.like_prefilter(route.topic) if is_pattern else None,
            regex=topics.regex(route.topic) if is_pattern else None,
            **route._asdict(),
        )
        if is_new and route.role == "handler":
            relays.recall(sql, route.topic)
        if route not in declared.routes:
            declared.routes.append(route)
            sql(QUERIES.declare, id=id, declaration=json_text(declared))


def drop_route(sql: Session, id: int, route: Route) -> None:
    """Commands that have come by the route go to its next handler, or wait for one."""
    sql(QUERIES.forget_routes)
    sql(QUERIES.remember_route, id=id, topic=route.topic)
    sql(QUERIES.drop_route, id=id, topic=route.topic)
    if (declared := _read_declaration(sql, id)) and route in declared.routes:
        declared.routes.remove(route)
        declared.dropped.append(route.topic)
        sql(QUERIES.declare, id=id, declaration=json_text(declared))
    if route.role == "handler" and not route.topic.startswith(topics.PRIVATE):
        # Some may be with a detour's filter, which could otherwise pass them back after the hand-over.
        for holder in *(each.via for each in detours.detours(sql) if each.subscription == id), id:
            backlog_jobs.create(sql, "release", holder, route.topic)
        relays.offer(sql, route.topic)


def _read_declaration(sql: Session, id: int) -> Declaration | None:
    [(text,)] = sql(QUERIES.declaration, id=id)
    return _decode(text) if text else None
