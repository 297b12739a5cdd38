"""Messages in the log, and where each stands."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from postroad.core.messages.alerts import letter_ref
from postroad.core.messages.sensitive import masked
from postroad.core.waits import decode_wait
from postroad.operations.access import Directory, optional_moment
from postroad.operations.reports.masking import Body, Masks
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

SEARCH_WINDOW = 150_000  # keys have no index, as every send would pay for one
_END_OF_LOG = 2**62


class Standing(msgspec.Struct):
    """Where a message stands with a subscription that has yet to finish it."""

    subscription: str
    ref: str  # names it as a dead letter
    state: str
    attempts: int
    due_at: datetime | None
    awaits: str | None
    reason: str | None
    error: str | None
    died_at: datetime | None


class Message(msgspec.Struct):
    number: int  # its place in the log
    id: str
    channel: str
    type: str
    kind: str
    source: str
    key: str | None
    version: int
    correlation_id: str | None
    causation_id: str | None
    cause: int | None  # the number of the message that caused it
    sender: str | None  # the subscription that sent it
    accepted_at: datetime
    due_at: datetime | None
    expires_at: datetime | None
    unfinished: list[Standing] = []  # empty once every subscription is done with it


class Content(msgspec.Struct):
    body: Body
    content_type: str | None
    headers: dict[str, str | int | bool]


class Found(msgspec.Struct):
    messages: list[Message]  # newest first
    older: int | None  # the `before` that searches on, unless the log has been searched to its start


def is_storable(text: str) -> bool:
    """What no store can hold is in none, and would only upset the driver."""
    return "\0" not in text and text == text.encode(errors="replace").decode()


class Log:
    """Reads messages through one session."""

    def __init__(self, sql: Session) -> None:
        self.sql = sql
        self.directory = Directory(sql)
        self.masks = Masks(sql)

    def messages(self, numbers: Iterable[int]) -> list[Message]:
        """In the order of the log."""
        if not (wanted := list(numbers)):
            return []
        found: dict[int, Message] = {}
        for *head, sender, accepted_at, due_at, expires_at in self.sql(QUERIES.summaries, messages=wanted):
            head += [
                sender and self.directory.name(sender),
                *map(optional_moment, (accepted_at, due_at, expires_at)),
            ]
            found[head[0]] = Message(*head)
        for number, id, state, attempts, due_at, awaits, reason, error, died_at in self.sql(
            QUERIES.deliveries, messages=list(found) or [0]
        ):
            message = found[number]
            message.unfinished.append(
                Standing(
                    self.directory.name(id),
                    letter_ref(number, id),
                    state,
                    attempts,
                    optional_moment(due_at),
                    str(decode_wait(awaits)) if awaits and id else None,
                    reason,
                    error and self.error(error, message),
                    optional_moment(died_at),
                )
            )
        return list(found.values())

    def error(self, text: str, message: Message) -> str:
        return self.masks.error(text, message.number, message.type, message.channel)

    def content(self, message: Message) -> Content:
        [(body, content_type, headers)] = self.sql(QUERIES.content, seq=message.number) or [(None,) * 3]
        return Content(
            self.masks.body(body, content_type, message.type, message.channel),
            content_type,
            masked(msgspec.json.decode(headers or "{}"), self.masks.names(message.type, message.channel)),
        )

    def with_id(self, id: str, limit: int = 1000) -> list[int]:
        return [seq for (seq,) in self.sql(QUERIES.with_id, id=id, limit=limit)] if is_storable(id) else []

    def search(self, text: str, before: int | None, limit: int) -> Found:
        """An id, and the messages that hold or are held under a key, are found whatever their age."""
        if not is_storable(text):
            return Found([], None)
        numbers: set[int] = set()
        if before is None:
            numbers.update(self.with_id(text, limit))
            for id in self.directory.by_id:
                held = self.sql(QUERIES.unfinished_with_key, id=id, text=text, limit=limit)
                numbers.update(number for (number,) in held)
        last = self.newest(before)
        after = last - SEARCH_WINDOW
        matching = [
            seq for (seq,) in self.sql(QUERIES.matching, after=after, last=last, text=text, limit=limit)
        ]
        older = matching[-1] if len(matching) == limit else after + 1
        return Found(self.messages(numbers.union(matching))[::-1], older if self.newest(older) else None)

    def newest(self, before: int | None = None) -> int:
        return self.sql(QUERIES.newest, before=_END_OF_LOG if before is None else before)[0][0] or 0
