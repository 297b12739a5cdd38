"""Reads a store's tables with plain SQL. `store` is a URL, or any object with a `url` attribute."""

import json
from typing import Any, NamedTuple

from tests.support.database import query


class Unfinished(NamedTuple):
    subscription: str | None
    id: str
    state: str
    reason: str | None
    error: str | None
    attempts: int
    body: Any


def _query(store, sql, *parameters):
    return query(getattr(store, "url", store), sql, *parameters)


def _parsed(body):
    try:
        return json.loads(body)
    except (TypeError, ValueError, RecursionError):
        return body


def unfinished(store):
    rows = _query(
        store,
        """select s.name, m.id, case when d.claim is null then d.state else 'running' end,
            d.reason, d.error, d.attempts, m.body
        from postroad.delivery d join postroad.message m on m.seq = d.message
        left join postroad.subscription s on s.id = d.subscription order by d.message, s.name""",
    )
    return [Unfinished(*row, _parsed(body)) for *row, body in rows]


def dead_letters(store):
    return [each for each in unfinished(store) if each.state == "dead"]


def failures(store):
    """Every recorded error, oldest first."""
    return [error for (error,) in _query(store, "select error from postroad.failure order by id")]


def bodies(store, channel):
    rows = _query(store, "select body from postroad.message where channel = ? order by seq", channel)
    return [_parsed(body) for (body,) in rows]
