"""Wakes the messages that were ahead of the code, once a worker knows their version."""

from collections.abc import Iterator, Mapping

from postroad.core.versions import AWAITS_DEPLOY, awaited_version
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries, Session
from postroad.stores.workers import note_freed

QUERIES = Queries(__file__)

_STEP = 2000


def wake_readable(store: Store, known: Mapping[str, Mapping[int, int]]) -> None:
    """`known` has, for a type's name, the version that each subscription's code declares."""
    if not known:
        return
    with store.reading() as sql:
        readable = list(_readable(sql, known))
    for awaits, subscription in readable:
        while _wake_some(store, awaits, subscription):
            pass


def _readable(sql: Session, known: Mapping[str, Mapping[int, int]]) -> Iterator[tuple[str, int]]:
    awaits = AWAITS_DEPLOY
    while rows := sql(QUERIES.next_awaited, after=awaits):
        [(awaits,)] = rows
        type_name, version = awaited_version(awaits)
        if able := {id for id, declared in known.get(type_name, {}).items() if declared >= version}:
            yield from ((awaits, id) for (id,) in sql(QUERIES.subscriptions, awaits=awaits) if id in able)


def _wake_some(store: Store, awaits: str, subscription: int) -> bool:
    with store.writing() as sql:
        woken = sql(QUERIES.wake, awaits=awaits, subscription=subscription, step=_STEP)
        note_freed(sql, ((subscription, key) for (key,) in woken))
    return len(woken) == _STEP
