"""All that caused a message and came of it."""

from datetime import datetime
from typing import Literal

import msgspec

from postroad.operations.access import NotFound, moment
from postroad.operations.controls import actions
from postroad.operations.reports.messages import Log, Message
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

_MAX_FAILURES = 500


class Failure(msgspec.Struct):
    message: int
    subscription: str
    at: datetime
    error: str
    traceback: str | None


class Happening(msgspec.Struct):
    at: datetime
    what: Literal["accepted", "failed", "died", "action"]
    message: int
    id: str
    channel: str
    by: str  # the sender, the subscription or the operator
    detail: str = ""


class Trace(msgspec.Struct):
    id: str
    messages: list[Message]  # in the order of the log, so a cause comes before its effects
    timeline: list[Happening]
    is_cut: bool

    def effects(self) -> dict[int | None, list[Message]]:
        """By the number of their cause, or under None if that is not in the trace."""
        numbers = {message.number for message in self.messages}
        effects: dict[int | None, list[Message]] = {}
        for message in self.messages:
            effects.setdefault(message.cause if message.cause in numbers else None, []).append(message)
        return effects


def read_trace(log: Log, id: str, limit: int) -> Trace:
    own = log.with_id(id, limit)
    if not own:
        raise NotFound(
            f"no message has the id {id!r}: it may be past its retention, or be a key to search for"
        )
    causes = _causes(log, own, limit)
    effects = _effects(log, own, limit)
    messages = log.messages({*own, *causes, *filter(None, causes.values()), *effects})
    for message in messages:
        message.cause = message.cause or causes.get(message.number)
    return Trace(id, messages, _timeline(log, messages), max(map(len, (own, causes, effects))) >= limit)


def _causes(log: Log, numbers: list[int], limit: int) -> dict[int, int | None]:
    causes: dict[int, int | None] = {}
    pending = list(numbers)
    while pending and len(causes) < limit:
        if (number := pending.pop()) not in causes:
            rows = log.sql(QUERIES.cause, seq=number)
            causes[number] = cause = rows[0][0] if rows else None
            pending += [cause] if cause else []
    return causes


def _effects(log: Log, generation: list[int], limit: int) -> list[int]:
    effects: list[int] = []
    while generation and len(effects) < limit:
        generation = [
            seq for (seq,) in log.sql(QUERIES.effects, messages=generation, limit=limit - len(effects))
        ]
        effects += generation
    return effects


def failures(log: Log, messages: list[Message], subscription: int | None = None) -> list[Failure]:
    """Oldest first."""
    by_number = {message.number: message for message in messages}
    rows = log.sql(QUERIES.failures, messages=list(by_number), limit=_MAX_FAILURES)
    return [
        Failure(
            number,
            log.directory.name(id),
            moment(at),
            log.error(error, by_number[number]),
            traceback and log.error(traceback, by_number[number]),
        )
        for number, id, at, error, traceback in reversed(rows)
        if subscription in (None, id)
    ]


def _timeline(log: Log, messages: list[Message]) -> list[Happening]:
    by_number = {message.number: message for message in messages}
    timeline = []

    def add(
        at: datetime, what: Literal["accepted", "failed", "died", "action"], number: int, by: str, detail: str
    ) -> None:
        timeline.append(
            Happening(at, what, number, by_number[number].id, by_number[number].channel, by, detail)
        )

    for message in messages:
        add(message.accepted_at, "accepted", message.number, message.sender or message.source, "")
    for failure in failures(log, messages):
        add(failure.at, "failed", failure.message, failure.subscription, failure.error)
    for message in messages:
        for standing in message.unfinished:
            if standing.died_at:
                add(standing.died_at, "died", message.number, standing.subscription, standing.reason or "")
    for action in actions.on_messages(log.sql, log.directory, list(by_number)):
        add(
            action.at,
            "action",
            action.message or 0,
            action.operator,
            f"{action.verb} for {action.subscription}",
        )
    return sorted(timeline, key=lambda happening: happening.at)
