"""The dead letters that have not been announced as `DeadLettered` yet."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.alerts import DeadLettered, dead_letter_ref
from postroad.core.messages.envelope import Headers
from postroad.core.messages.hidden_errors import safe_text
from postroad.core.messages.outgoing import Outgoing
from postroad.stores.log.sensitive_fields import recorded_fields
from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)


class UnannouncedLetter(NamedTuple):
    message: int
    subscription: int
    died_at: float
    sender: int | None  # the subscription that sent the message
    headers: Headers
    event: DeadLettered


def _safe(event: DeadLettered, type: str, sensitive: Mapping[str, set[str]]) -> DeadLettered:
    """The error may have been stored by a worker that did not know the type to be sensitive."""
    names = {*sensitive.get(type, ()), *sensitive.get(event.channel, ())}
    return msgspec.structs.replace(event, error=safe_text(event.error, names)) if names else event


class Alerts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def unannounced(self, limit: int) -> list[UnannouncedLetter]:
        with self._database.reading() as sql:
            rows = sql(QUERIES.unannounced, step=limit)
            sensitive = recorded_fields(sql) if rows else {}
        return [
            UnannouncedLetter(
                message,
                subscription,
                died_at,
                sender,
                decode_headers(headers),
                _safe(DeadLettered(id, dead_letter_ref(message, subscription), *details), type, sensitive),
            )
            for message, subscription, died_at, sender, headers, type, id, *details in rows
        ]

    def mark_announced(
        self, letters: Iterable[UnannouncedLetter], alerts: Mapping[str, Outgoing] | None = None
    ) -> None:
        """In the same commit, send the alerts, which are given by their letters' refs.

        A letter that has been erased since it was read gets no alert, as that would quote its error.
        """
        with self._database.sending() as (sql, send, _):
            # Always in one order, so that two supervisors cannot deadlock.
            for each in sorted(letters, key=lambda letter: (letter.message, letter.subscription)):
                sql(QUERIES.mark, message=each.message, subscription=each.subscription, died_at=each.died_at)
            if alerts:
                erased = sql(QUERIES.erased, messages=[each.cause for each in alerts.values()])
                refs = {dead_letter_ref(*each) for each in erased}
                if wanted := [alert for ref, alert in alerts.items() if ref not in refs]:
                    send(wanted)
