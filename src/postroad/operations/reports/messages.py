"""Messages in the log, and their state in each subscription."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Literal

import msgspec

from postroad.core.messages import topics
from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.delivery import Outcome
from postroad.core.messages.raw import readable_headers
from postroad.core.messages.sensitive import masked
from postroad.operations.directory import Directory
from postroad.operations.reports.masking import Body, Masks
from postroad.operations.reports.waits import describe_wait, waiting_under
from postroad.operations.timestamps import to_datetime, to_optional_datetime
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.messages import MessageSummary
from postroad.stores.admin.queues import StoredDelivery
from postroad.stores.admin.subscriptions import StoredRoute

SEARCH_WINDOW = 150_000  # messages that one search scans; an index on keys would slow down every send


class DeliveryStatus(msgspec.Struct):
    """A message's state in a subscription that has not finished it.

    Attributes:
        subscription: The subscription's name.
        ref: Identifies this message in this subscription, should it be a dead letter.
        state: `ready`, `held`, `running`, `scheduled`, `retrying`, `waiting` or `dead`.
        attempts: How many attempts have failed.
        due_at: When a scheduled message or a retry is due.
        awaits: What a waiting message waits for.
        reason: Why it is dead.
        error: The latest error.
        died_at: When it became a dead letter.
        wait_until: When a waiting message gives up.
    """

    subscription: str
    ref: str
    state: str
    attempts: int
    due_at: datetime | None
    awaits: str | None
    reason: str | None
    error: str | None
    died_at: datetime | None
    wait_until: datetime | None = None


class Withdrawn(msgspec.Struct):
    """How a message ended in a subscription that did not handle it.

    Attributes:
        subscription: The subscription's name.
        outcome: `filtered`, `discarded`, `cancelled`, `erased`, or `superseded` by an edit, by a replacement
            or by a later message under `debounce=`.
        at: When that happened.
        ref: Identifies this message in this subscription. A discarded letter is restored by it.
        operator: Who discarded or edited it.
    """

    subscription: str
    outcome: Outcome
    at: datetime
    ref: str = ""
    operator: str | None = None


class Message(msgspec.Struct):
    """A message in the log. `Operations.content` reads its body and headers.

    Attributes:
        number: Its place in the log.
        id: The id that its sender gave it.
        channel: The channel that it was sent to.
        type: Its type's name.
        kind: Whether it is a command, an event or a document.
        source: The bus or outside system that sent it.
        key: Its ordering key.
        version: Its type's version.
        correlation_id: The id of the conversation that it belongs to.
        causation_id: The id of the message that caused it.
        cause: The number of the message that caused it.
        sender: The subscription whose handler sent it.
        accepted_at: When the store accepted it.
        due_at: When a delayed message is due.
        expires_at: When it expires.
        unfinished: Its state in each subscription that has not finished it.
        tenant: Its tenant.
        priority: The priority that it was sent with.
        withdrawn: The subscriptions in which it ended without being handled, and how.
        erased_at: When an erasure removed its body, headers and errors.
        outcome: What became of it outside the subscriptions in `unfinished` and `withdrawn`: it was
            `handled`, was `forwarded` to a broker, or is an event with `no subscriber` in this store. None if
            there is nothing more to say.
        store: In a result over several stores, the `key` of the store that has it.
    """

    number: int
    id: str
    channel: str
    type: str
    kind: str
    source: str
    key: str | None
    version: int
    correlation_id: str | None
    causation_id: str | None
    cause: int | None
    sender: str | None
    accepted_at: datetime
    due_at: datetime | None
    expires_at: datetime | None
    unfinished: list[DeliveryStatus] = []
    tenant: str | None = None
    priority: int = 0
    withdrawn: list[Withdrawn] = []
    erased_at: datetime | None = None
    outcome: Literal["handled", "forwarded", "no subscriber"] | None = None
    store: str = ""


class Content(msgspec.Struct):
    """A message's content, with sensitive fields masked.

    Attributes:
        body: The body.
        content_type: The body's media type.
        headers: The headers.
    """

    body: Body
    content_type: str | None
    headers: dict[str, str | int | bool]


class SearchResult(msgspec.Struct):
    """The matches in one stretch of the log.

    Attributes:
        messages: The matches, newest first.
        older: The `before` that continues the search, or None if it has reached the start of the log.
    """

    messages: list[Message]
    older: int | None


def is_storable(text: str) -> bool:
    """Text that no store can hold matches nothing, and a query for it would make the driver raise."""
    return "\0" not in text and text == text.encode(errors="replace").decode()


class MessageView:
    """Reads messages as an operator sees them: with subscriptions named and sensitive fields masked."""

    def __init__(self, reader: AdminReader) -> None:
        self.reader = reader
        self.directory = Directory(reader)
        self.masks = Masks(reader)
        self._routes_by_channel: dict[str, list[StoredRoute]] = {}

    def messages(self, numbers: Iterable[int]) -> dict[int, Message]:
        """By number, in the order of the log, without those that have been pruned."""
        if not (wanted := list(numbers)):
            return {}
        found = {each.number: self._message(each) for each in self.reader.messages.summaries(wanted)}
        listed: dict[int, set[int]] = {number: set() for number in found}
        edits = self.reader.messages.for_one_subscription(list(found))
        for delivery in self.reader.queues.deliveries(list(found)):
            message = found[delivery.message]
            message.unfinished.append(self._delivery_status(delivery, message))
            listed[delivery.message].add(delivery.subscription)
        for each in self.reader.messages.outcomes(list(found)):
            if each.subscription not in listed[each.message]:  # Otherwise a replay has brought it back.
                listed[each.message].add(each.subscription)
                name, ref = (
                    self.directory.name(each.subscription),
                    dead_letter_ref(each.message, each.subscription),
                )
                ended = Withdrawn(name, each.outcome, to_datetime(each.at), ref, each.operator)
                found[each.message].withdrawn.append(ended)
        for number, message in found.items():
            message.outcome = self._usual_outcome(message, listed[number], number in edits)
        return found

    @cached_property
    def _routes(self) -> list[StoredRoute]:
        return self.reader.subscriptions.routes() + self.reader.subscriptions.former_routes()

    def _usual_outcome(
        self, message: Message, listed: set[int], is_for_one: bool
    ) -> Literal["handled", "forwarded", "no subscriber"] | None:
        """Handling leaves no record, so this follows from the routes that the message took."""
        if is_for_one:
            return None if listed else "handled"
        if (routes := self._routes_by_channel.get(message.channel)) is None:
            routes = [each for each in self._routes if topics.matches(each.topic, message.channel)]
            self._routes_by_channel[message.channel] = routes
        if message.kind == "event":  # A command waits for a later handler, and an event does not.
            routes = [each for each in routes if each.took(message.number)]
        else:
            routes = [each for each in routes if each.until is None]
        roles = {each.role for each in routes if each.subscription not in listed}
        if message.kind == "event":
            if roles - {"relay"}:
                return "handled"
            is_own = any(self.directory.bus(each.subscription) == message.source for each in routes)
            return None if listed else "forwarded" if is_own else "no subscriber"
        if listed - {each.subscription for each in routes if each.role == "tap"}:
            return None
        return "forwarded" if roles - {"tap"} == {"relay"} else "handled"

    def _message(self, stored: MessageSummary) -> Message:
        fields = msgspec.structs.asdict(stored)
        fields["sender"] = stored.sender and self.directory.name(stored.sender)
        for name in "accepted_at", "due_at", "expires_at", "erased_at":
            fields[name] = to_optional_datetime(fields[name])
        return Message(**fields)

    def _delivery_status(self, delivery: StoredDelivery, message: Message) -> DeliveryStatus:
        awaits, until = describe_wait(self.reader, delivery)
        return DeliveryStatus(
            subscription=self.directory.name(delivery.subscription),
            ref=dead_letter_ref(delivery.message, delivery.subscription),
            state=delivery.state,
            attempts=delivery.attempts,
            due_at=to_optional_datetime(delivery.due_at),
            awaits=awaits,
            reason=delivery.reason,
            error=delivery.error and self.error(delivery.error, message),
            died_at=to_optional_datetime(delivery.died_at),
            wait_until=until,
        )

    def error(self, text: str, message: Message) -> str:
        return self.masks.error(text, message.type, message.channel)

    def content(self, message: Message) -> Content:
        if (stored := self.reader.messages.get(message.number)) is None:
            return Content(Body("", "none", 0), None, {})
        if stored.erased_at is not None:
            return Content(Body("", "erased", 0), stored.content_type, {})
        return Content(
            self.masks.body(stored.body, stored.content_type, message.type, message.channel),
            stored.content_type,
            readable_headers(masked(stored.headers, self.masks.names(message.type, message.channel))),
        )

    def search(self, text: str, before: int | None, limit: int) -> SearchResult:
        if not is_storable(text):
            return SearchResult([], None)
        log, queues = self.reader.messages, self.reader.queues
        indexed: list[int] = []
        if before is None:
            indexed += log.with_id(text, limit) + waiting_under(self.reader, self.directory, text, limit)
            for id in self.directory.by_id:
                indexed += queues.blocking(id, text, limit) + queues.held(id, text, limit)
        last = log.newest(before)
        after = last - SEARCH_WINDOW
        scanned = log.with_key_or_correlation_id(text, after, last, limit)
        older = scanned[-1] if len(scanned) == limit else after + 1
        found = self.messages({*indexed, *scanned})
        return SearchResult(list(reversed(found.values())), older if log.newest(older) else None)
