"""Looks up messages in the log."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import ERASED, Outgoing
from postroad.stores.log.erased_blobs import ErasedBlobs
from postroad.stores.sql import Database, Queries, json_text

QUERIES = Queries(__file__)

STEP = 1000
# The shared dialect has no search within bytes.
_POSITION_IN = {"sqlite": r"instr(\1, :text)", "postgresql": r"position(:text in \1)"}


class Origin(NamedTuple):
    channel: str
    sender: str | None  # the subscription that sent the message
    cause: int | None  # the number of the message that the sender was handling


class StoredBody(NamedTuple):
    channel: str
    version: int
    body: bytes | None


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.erased_blobs = ErasedBlobs(database)

    def _query(self, query: str, **parameters: object) -> list[Any]:
        with self._database.reading() as sql:
            return list(sql(query, **parameters))

    def latest_reply(self, request: Outgoing, channel: str, token: str) -> Envelope | None:
        """The latest, because an operator's retry may have followed a fault with a reply."""
        asked = {"id": request.id, "sent_to": request.channel, "has_token": f"%{token}%"}
        ids = {"after": f"{token}:", "before": f"{token};"}
        rows = self._query(QUERIES.latest_reply, channel=channel, **ids, **asked)
        fields = ("id", "type", "source", "version", "body", "content_type", "tenant", "priority")
        if not rows:
            return None
        *values, erased_at = rows[0]
        headers = {} if erased_at is None else {ERASED: True}
        return Envelope(channel=channel, headers=headers, **dict(zip(fields, values, strict=True)))

    def known_prefixes(self, channel: str, prefixes: Sequence[str]) -> set[str]:
        """Those of the prefixes with which the id of a message on this channel begins."""
        query = QUERIES.for_dialect("known_prefixes", self._database.dialect)
        return {prefix for (prefix,) in self._query(query, channel=channel, prefixes=json_text(prefixes))}

    def origin(self, message: int) -> Origin | None:
        """None if the message has been pruned."""
        return next((Origin(*row) for row in self._query(QUERIES.cause, seq=message)), None)

    def tenants(self, messages: list[int]) -> dict[int, str | None]:
        return dict(map(tuple, self._query(QUERIES.tenants, numbers=messages)))

    def bodies_of_type(self, type_name: str) -> list[StoredBody]:
        """In the order they were accepted, without conflicts and erased messages."""
        return [StoredBody(*row) for row in self._query(QUERIES.of_type, type=type_name)]

    def as_sent(self, message: int) -> Outgoing:
        """A message's identity and body, so that sending it again makes a duplicate."""
        return Outgoing(*self._query(QUERIES.as_sent, seq=message)[0])

    def contents_containing(self, text: str) -> Iterator[list[bytes]]:
        """Page by page, at least the bodies, headers and patterns' state that contain a text.

        Handlers copy text between the log and state while this runs, so it ends on the log's tail.
        """
        messages, state = (
            re.sub(r"position_in\((\w+)\)", _POSITION_IN[self._database.dialect], query)
            for query in (QUERIES.messages_containing, QUERIES.state_containing)
        )
        reached = 0
        for is_first_pass in (True, False):
            while last := self._query(QUERIES.end_of_page, after=reached, step=STEP)[0][0]:
                rows = self._query(messages, after=reached, last=last, text=text.encode(), like=f"%{text}%")
                yield [(body or b"") + b"\n" + (headers or "").encode() for body, headers in rows]
                reached = last
            place = {"subscription": -1, "key": "", "part": ""}
            while is_first_pass and (rows := self._query(state, step=STEP, text=text.encode(), **place)):
                yield [value for *_, value in rows if value]
                place = dict(zip(place, rows[-1], strict=False))
