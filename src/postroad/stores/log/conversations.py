"""A conversation's updates: its messages and its handlers' progress, in one order for all watchers.

Messages commit out of the order of their numbers, so no number in the log could say where a watcher left off.
Whoever first sees a message therefore appends it to the conversation's updates.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.delivery import Reason
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import ERASED
from postroad.core.messages.replies import Dropped
from postroad.stores.sql import Database, Queries, Session, json_text

QUERIES = Queries(__file__)

STEP = 100

Updating: TypeAlias = Callable[[bool], AbstractContextManager[Session]]  # takes whether it writes


class Progress(NamedTuple):
    message: int
    at: float
    subscription: str
    value: str  # JSON


class StoredUpdate(NamedTuple):
    number: int
    at: float
    subscription: str | None
    progress: str | None
    envelope: Envelope | None  # None if the message has been pruned


class StoredFault(NamedTuple):
    at: float
    subscription: str  # with its bus
    reason: Reason | Dropped
    error: str
    envelope: Envelope


class Conversations:
    def __init__(self, database: Database, updating: Updating) -> None:
        self._database = database
        self._updating = updating

    def messages(self, correlation_id: str) -> set[int]:
        with self._database.reading() as sql:
            return {number for (number,) in sql(QUERIES.messages, id=correlation_id)}

    def is_under_way(self, correlation_id: str) -> bool:
        """Whether it has a message that may yet run without an operator's help, or an open process."""
        with self._database.reading() as sql:
            return bool(sql(QUERIES.is_under_way, id=correlation_id))

    def has_unfinished_effects(self, sibling: int) -> bool:
        """Whether any other message that has this one's cause, at any remove, may yet run."""
        with self._database.reading() as sql:
            return bool(sql(QUERIES.unfinished_effects, sibling=sibling))

    def has_cancelled_runs(self, correlation_id: str) -> bool:
        """Whether a worker still has a message that it had claimed when the conversation was cancelled."""
        with self._database.reading() as sql:
            return bool(sql(QUERIES.cancelled_runs, id=correlation_id))

    def append(self, correlation_id: str, messages: set[int], progress: Sequence[Progress] = ()) -> None:
        """Add those of the messages that are not among its updates yet, and then the progress."""
        dialect = self._database.dialect
        with self._updating(True) as sql:
            sql(QUERIES.for_dialect("lock", dialect), id=correlation_id)
            known = {number for (number,) in sql(QUERIES.appended, id=correlation_id)} if messages else set()
            if rows := [*((number, None, None, None) for number in sorted(messages - known)), *progress]:
                [(last,)] = sql(QUERIES.last_number, id=correlation_id)
                sql(
                    QUERIES.for_dialect("append", dialect), id=correlation_id, last=last, rows=json_text(rows)
                )

    def erase_progress(self, correlation_ids: Mapping[int, str]) -> None:
        """Remove what the handlers of some messages have reported. It takes each message's correlation id."""
        asked = {"ids": list(set(correlation_ids.values())), "messages": list(correlation_ids)}
        with self._updating(False) as sql:
            if not sql(QUERIES.progress_of, **asked):
                return
        with self._updating(True) as sql:
            sql(QUERIES.erase_progress, **asked)

    def updates(self, correlation_id: str, after: int) -> list[StoredUpdate]:
        """The next few."""
        with self._updating(False) as sql:
            rows = sql(QUERIES.updates, id=correlation_id, after=after, step=STEP)
        envelopes = self._envelopes({message for _, message, *_ in rows})
        return [
            StoredUpdate(number, at, by, value, envelopes.get(message))
            for number, message, at, by, value in rows
        ]

    def faults(self, correlation_id: str) -> list[StoredFault]:
        """The first few of its messages that are dead or ended without being handled."""
        with self._database.reading() as sql:
            rows = sql(QUERIES.faults, id=correlation_id, step=STEP)
        envelopes = self._envelopes({message for message, *_ in rows})
        return [
            StoredFault._make([*rest, envelopes[number]]) for number, *rest in rows if number in envelopes
        ]

    def _envelopes(self, numbers: set[int]) -> dict[int, Envelope]:
        if not numbers:
            return {}
        with self._database.reading() as sql:
            return {
                number: _envelope(*rest) for number, *rest in sql(QUERIES.contents, numbers=list(numbers))
            }


_COLUMNS = (
    *("id", "channel", "type", "source", "body", "content_type", "key", "version"),
    *("correlation_id", "causation_id", "tenant", "priority"),
)


def _envelope(headers: str | None, erased_at: float | None, accepted_at: float, *columns: object) -> Envelope:
    fields = dict(zip(_COLUMNS, columns, strict=True))
    fields |= {
        "headers": decode_headers(headers) if erased_at is None else {ERASED: True},
        "accepted_at": datetime.fromtimestamp(accepted_at, UTC),
    }
    return msgspec.convert(fields, Envelope)
