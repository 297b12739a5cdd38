"""What a store holds, read through plain SQL. `place` is a store's URL, or anything that has one as `url`."""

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


def _query(place, sql, *parameters):
    return query(getattr(place, "url", place), sql, *parameters)


def _parsed(body):
    try:
        return json.loads(body)
    except (TypeError, ValueError, RecursionError):
        return body


def unfinished(place):
    rows = _query(
        place,
        """select s.name, m.id, d.state, d.reason, d.error, d.attempts, m.body
        from postroad.delivery d join postroad.message m on m.seq = d.message
        left join postroad.subscription s on s.id = d.subscription order by d.message, s.name""",
    )
    return [Unfinished(*row, _parsed(body)) for *row, body in rows]


def dead_letters(place):
    return [each for each in unfinished(place) if each.state == "dead"]


def failures(place):
    """Every recorded error, oldest first."""
    return [error for (error,) in _query(place, "select error from postroad.failure order by id")]


def bodies(place, channel):
    rows = _query(place, "select body from postroad.message where channel = ? order by seq", channel)
    return [_parsed(body) for (body,) in rows]
