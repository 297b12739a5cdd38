"""Messages in the log: search, causation and failures, and the additions that edits and imports make."""

import re

import msgspec

from postroad.core.address import Dialect
from postroad.core.limits import decode_headers
from postroad.core.messages import topics
from postroad.core.messages.delivery import Delivery, Outcome
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing
from postroad.core.messages.types import Kind
from postroad.stores.admin.query_group import AFTER_ALL, QueryGroup
from postroad.stores.log.sensitive_fields import recorded_fields
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

# An edit usually keeps the original's id and channel, so a prefix on its scope keeps its identity unique.
_EDIT_PREFIX = re.compile(r"^ edit \d+ ")


class MessageSummary(msgspec.Struct):
    number: int
    id: str
    channel: str
    type: str
    kind: Kind
    source: str
    key: str | None
    version: int
    correlation_id: str | None
    causation_id: str | None
    cause: int | None  # the number of the message that caused it
    sender: int | None  # the subscription that sent it
    accepted_at: float
    due_at: float | None
    expires_at: float | None
    tenant: str | None
    priority: int
    erased_at: float | None


class StoredMessage(MessageSummary):
    scope: str
    hops: int
    content_type: str | None
    encoded_headers: str | None
    body: bytes | None

    @property
    def headers(self) -> Headers:
        return decode_headers(self.encoded_headers)

    @property
    def has_business_id(self) -> bool:
        """Whether its id may come from its body. A conflict's scope starts with a space."""
        return original_scope(self.scope)[:1] in (ANY_SOURCE, " ")

    def as_delivery(self) -> Delivery:
        """As a first attempt would see it, but with no due time or expiry."""
        shared = {*self.__struct_fields__} & {*Delivery.__struct_fields__} - {"due_at", "expires_at"}
        fields = {name: getattr(self, name) for name in shared}
        return Delivery.partial(message=self.number, message_key=self.key, **fields)


class StoredFailure(msgspec.Struct):
    message: int
    subscription: int
    at: float
    error: str
    traceback: str | None


class StoredOutcome(msgspec.Struct):
    message: int
    subscription: int
    at: float
    outcome: Outcome
    operator: str | None  # who discarded or edited it


def original_scope(scope: str) -> str:
    """The scope that a message had before any edit."""
    return _EDIT_PREFIX.sub("", scope)


class MessageReader(QueryGroup):
    def get(self, number: int) -> StoredMessage | None:
        """None if the message has been pruned."""
        return next(iter(self._records(StoredMessage, QUERIES.get, number=number)), None)

    def summaries(self, numbers: list[int]) -> list[MessageSummary]:
        """In the order of the log, without those that have been pruned."""
        return self._records(MessageSummary, QUERIES.summaries, numbers=numbers)

    def age(self, number: int) -> float:
        """Seconds since the message was accepted, or 0 if it has been pruned."""
        return float(max([0.0, *self._column(QUERIES.age, number=number)]))

    def newest(self, before: int | None = None) -> int:
        """The highest message number below `before`, or 0 if there is none."""
        return self._column(QUERIES.newest, before=AFTER_ALL if before is None else before)[0] or 0

    def with_id(self, id: str, limit: int) -> list[int]:
        return self._column(QUERIES.with_id, id=id, limit=limit)

    def with_identity(self, id: str, channel: str, scope: str) -> int | None:
        return next(iter(self._column(QUERIES.with_identity, id=id, channel=channel, scope=scope)), None)

    def with_key_or_correlation_id(self, text: str, after: int, last: int, limit: int) -> list[int]:
        """Newest first. It scans the whole range of numbers, because neither value is indexed."""
        return self._column(
            QUERIES.with_key_or_correlation_id, text=text, after=after, last=last, limit=limit
        )

    def on_channel(self, channel: str, among: list[int]) -> set[int]:
        return set(self._column(QUERIES.on_channel, channel=channel, numbers=among))

    def on_topic(self, topic: str, after: int, last: int) -> set[int]:
        """The messages in a range of numbers whose channel matches a name or pattern."""
        channels = self._mapping(
            QUERIES.channels_like, like=topics.like_prefilter(topic), after=after, last=last
        )
        matching = {channel for channel in set(channels.values()) if topics.matches(topic, channel)}
        return {number for number, channel in channels.items() if channel in matching}

    def cause(self, number: int) -> int | None:
        return next(iter(self._column(QUERIES.cause, number=number)), None)

    def from_other_services(self, number: int, limit: int) -> list[int]:
        """The later messages of a message's conversation whose cause was handled in another store."""
        if not (found := self.summaries([number])):
            return []
        id = found[0].correlation_id or found[0].id
        return self._column(QUERIES.from_other_services, conversation=id, number=number, limit=limit)

    def effects(self, causes: list[int], limit: int) -> list[int]:
        return self._column(QUERIES.effects, numbers=causes, limit=limit)

    def failures(self, numbers: list[int], limit: int) -> list[StoredFailure]:
        """The latest failed attempts, oldest first."""
        return self._records(StoredFailure, QUERIES.failures, numbers=numbers, limit=limit)[::-1]

    def outcomes(self, numbers: list[int]) -> list[StoredOutcome]:
        return self._records(StoredOutcome, QUERIES.outcomes, numbers=numbers)

    def for_one_subscription(self, numbers: list[int]) -> set[int]:
        """Those that took no route, as an edit, an import, a detour or a broker's replay added them."""
        return set(self._column(QUERIES.for_one_subscription, numbers=numbers))

    def sensitive_fields(self) -> dict[str, set[str]]:
        """By type name, and also by the name of each channel that carries such a type."""
        return recorded_fields(self._sql)


class MessageWriter(MessageReader):
    """Adds messages to the log without delivering them to any subscription."""

    def __init__(self, sql: Session, dialect: Dialect) -> None:
        super().__init__(sql)
        self._next_number: str = QUERIES.for_dialect("next_number", dialect)

    def add(self, message: Outgoing) -> int:
        """Returns the new message's number."""
        number: int = self._column(self._next_number)[0]
        self._sql(QUERIES.add, number=number, **msgspec.structs.asdict(message))
        self._sql(QUERIES.index_correlated, number=number)
        return number

    def add_edit(self, edited: StoredMessage, subscription: int, reserves_id: bool) -> int | None:
        """Add a copy of message `edited.number` that has the id, type, key, tenant and content of `edited`.

        If it `reserves_id`, a later message with that id is a duplicate of the copy. Returns the copy's
        number, or None if the subscription is handing commands over, which a new message would miss.
        """
        copy: int = self._column(self._next_number)[0]
        scope = ANY_SOURCE if reserves_id else f" edit {copy} {original_scope(edited.scope)}"
        values = msgspec.structs.asdict(edited) | {"scope": scope}
        if not self._sql(QUERIES.add_edit, copy=copy, subscription=subscription, **values):
            return None
        self._sql(QUERIES.index_correlated, number=copy)
        return copy
