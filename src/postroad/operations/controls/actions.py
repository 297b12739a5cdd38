"""The record of what operators did. An action is written in the transaction that takes it."""

from datetime import datetime
from typing import Any

import msgspec

from postroad.core.limits import storable
from postroad.operations.access import Directory, moment
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


class Action(msgspec.Struct):
    number: int
    at: datetime
    operator: str
    verb: str
    subscription: str | None
    detail: str
    letters: int
    original: int | None  # for an edit, the number of the message as it was
    message: int | None  # the number of the one message, where this is part of its history


class Recording:
    """One action, which may take several transactions."""

    def __init__(self, operator: str, verb: str, detail: str = "", subscription: int | None = None) -> None:
        self._who_and_what = {"operator": storable(operator), "verb": verb}
        self._detail = storable(detail)
        self._subscription = subscription
        self._id: int | None = None

    def write(self, sql: Session) -> None:
        if self._id is None:
            [(self._id,)] = sql(
                QUERIES.begin, subscription=self._subscription, detail=self._detail, **self._who_and_what
            )

    def touch(
        self, sql: Session, subscription: int, messages: list[int], original: int | None = None
    ) -> None:
        if messages:
            self.write(sql)
            sql(QUERIES.count, id=self._id, letters=len(messages))
            sql(
                QUERIES.touch,
                subscription=subscription,
                messages=messages,
                original=original,
                **self._who_and_what,
            )


def recent(sql: Session, limit: int, before: int | None) -> list[Action]:
    directory = Directory(sql)
    return [_action(directory, *row) for row in sql(QUERIES.recent, limit=limit, before=before or 2**62)]


def on_messages(sql: Session, directory: Directory, messages: list[int]) -> list[Action]:
    return [_action(directory, *row) for row in sql(QUERIES.on_messages, messages=messages)]


def _action(directory: Directory, *row: Any) -> Action:
    id, at, operator, verb, subscription, detail, letters, original, message = row
    name = None if subscription is None else directory.name(subscription)
    return Action(id, moment(at), operator, verb, name, detail, letters, original, message or None)
