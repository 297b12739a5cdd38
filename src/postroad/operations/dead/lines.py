"""A dead letter as a line of an export."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.delivery import Reason
from postroad.core.messages.scheduling import checked_priority
from postroad.core.messages.sensitive import masked
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import Kind
from postroad.core.serialization.content_types import is_json
from postroad.operations.directory import NO_HANDLER
from postroad.operations.reports.messages import MessageView
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.dead_letters import StoredLetter
from postroad.stores.admin.messages import StoredMessage


class ExportedLetter(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A dead letter with its message. Encoded with `msgspec.json.encode`, it is one line of an export.

    Attributes:
        id: The message's id.
        subscription: The subscription as `bus/name`, or `NO_HANDLER`.
        reason: Why it died.
        error: The last error, with sensitive values masked.
        attempts: How many attempts failed.
        died_at: When it became a dead letter.
        channel: The message's channel.
        type: Its type's name.
        kind: Whether it is a command, an event or a document.
        source: The bus or outside system that sent it.
        scope: Together with `channel` and `id`, this identifies the message.
        version: Its type's version.
        key: Its ordering key.
        tenant: Its tenant.
        priority: Its priority.
        correlation_id: The id of the conversation that it belongs to.
        causation_id: The id of the message that caused it.
        content_type: The body's media type.
        headers: The headers.
        masked: Whether sensitive fields are masked. Such a line can only be imported where its message is.
        body: The body, if it is JSON.
        body_base64: The body, if it is not JSON.
        origin: By this an import finds the letter again, even if the line's id was changed.
    """

    id: str
    subscription: str
    reason: Reason
    error: str
    attempts: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    died_at: datetime
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str
    version: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    key: str | None = None
    tenant: str | None = None
    priority: int = 0
    correlation_id: str | None = None
    causation_id: str | None = None
    content_type: str | None = None
    headers: dict[str, str | int | bool] = {}
    masked: bool = False
    body: msgspec.Raw = msgspec.Raw()
    body_base64: bytes | None = None
    origin: str | None = None


def origin_of(message: StoredMessage, subscription: int) -> str:
    """The time tells the message from the one that has its number in another store."""
    return f"{dead_letter_ref(message.number, subscription)}/{round(message.accepted_at * 1e6):x}"


def export_line(
    view: MessageView, letter: StoredLetter, message: StoredMessage, reveal: bool
) -> ExportedLetter:
    sensitive = set() if reveal else view.masks.names(message.type, message.channel)
    subscription = view.directory.by_id.get(letter.subscription)
    body = message.body
    if body is not None and not reveal:
        body = view.masks.content(body, message.type, message.channel)
    line = ExportedLetter(
        id=message.id,
        subscription=subscription.full_name if subscription else NO_HANDLER,
        reason=letter.reason,
        error=view.masks.error(letter.error, message.type, message.channel),
        attempts=letter.attempts,
        died_at=to_datetime(letter.died_at),
        channel=message.channel,
        type=message.type,
        kind=message.kind,
        source=message.source,
        scope=message.scope,
        version=message.version,
        key=message.key,
        tenant=message.tenant,
        priority=message.priority,
        correlation_id=message.correlation_id,
        causation_id=message.causation_id,
        content_type=message.content_type,
        headers=masked(message.headers, sensitive),
        masked=bool(sensitive) or body != message.body,
        body_base64=body,
        origin=origin_of(message, letter.subscription),
    )
    if body and (sensitive or is_json(message.content_type)):
        with suppress(ValueError, RecursionError):
            line.body, line.body_base64 = msgspec.Raw(msgspec.json.format(body.decode(), indent=-1)), None
    return line


def parse_line(text: bytes) -> ExportedLetter:
    try:
        line = msgspec.json.decode(text.decode("utf-8-sig"), type=ExportedLetter)
    except (ValueError, RecursionError) as error:
        raise InvalidMessage(f"not a line of `postroad dead export`: {error}") from None
    check_channel(line.channel)
    for name in "id", "type", "key", "tenant", "correlation_id", "causation_id", "content_type":
        if (value := getattr(line, name)) is not None:
            limits.check_text(name, value)
    checked_priority(line.priority)
    limits.check_text("source", line.source, limits.MAX_SOURCE)
    limits.check_text("scope", line.scope or "-", 2 * limits.MAX_SOURCE)
    return line
