"""A detour gives a subscription's routes to a filter, and the subscription takes what the filter sends.

Senders and workers know nothing of it, so none restarts and no message pays for it.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.messages import topics
from postroad.stores.sql import Queries, Session, Setup, json_text

QUERIES = Queries(__file__)


class Detour(NamedTuple):
    subscription: int
    via: int
    exit: str
    topics: list[str]


def detours(sql: Session) -> list[Detour]:
    return [Detour(id, via, exit, msgspec.json.decode(moved)) for id, via, exit, moved in sql(QUERIES.all)]


def add(sql: Session, id: int, via: int, exit: str) -> None:
    """The subscription must already have a route from `exit`."""
    own, filters = ([topic for (topic,) in sql(QUERIES.topics, id=each)] for each in (id, via))
    moved = [topic for topic in own if topic != exit and not topic.startswith(topics.PRIVATE)]
    if shared := [topic for topic in moved if topic in filters or topics.matches(topic, exit)]:
        raise DeclarationError(
            f"a detour's filter needs channels of its own for on= and to=, and {shared[0]} is the detoured "
            "handler's: change them, or remove the detour"
        )
    sql(QUERIES.move, id=id, target=via, topics=moved)
    sql(QUERIES.record, id=id, via=via, exit=exit, topics=json_text(moved))


def remove(sql: Session, detour: Detour) -> None:
    """The route from the exit stays, for any message that is still on its way."""
    sql(QUERIES.move, id=detour.via, target=detour.subscription, topics=detour.topics)
    sql(QUERIES.forget, id=detour.subscription)


def keeping_detours(setup: Setup) -> Setup:
    """Lets a registration see the routes as the code declares them."""

    def run(sql: Session, lock: Callable[[], None]) -> None:
        removed: list[Detour] = []

        def lock_and_remove() -> None:
            lock()
            for detour in detours(sql):
                remove(sql, detour)
                removed.append(detour)

        setup(sql, lock_and_remove)
        for detour in removed:
            add(sql, detour.subscription, detour.via, detour.exit)

    return run
