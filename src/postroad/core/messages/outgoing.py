"""Prepares a message for the store: encodes it, validates it, and applies the send options."""

from contextlib import suppress
from datetime import datetime
from typing import TypedDict
from uuid import UUID

import msgspec

from postroad.core import limits
from postroad.core.durations import Duration, seconds, timestamp
from postroad.core.errors import InvalidMessage
from postroad.core.messages.blobs import hidden_references
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import HOPS, Envelope, Headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.scheduling import checked_priority, checked_tenant
from postroad.core.messages.topics import OUTSIDE_REPLIES, check_channel
from postroad.core.messages.types import Kind, MessageType, message_type, type_named
from postroad.core.serialization.content_types import is_json

ANY_SOURCE = ""  # the deduplication scope of a business id, which is unique whoever sends it

REPLY_TO = "replyto"  # on a request: the channel for the reply
REPLIER = "postroadreplier"  # on a reply: the "bus/subscription" that sent it
SPLIT = "postroadsplit"  # on a part of a split: its position in each enclosing split
ALERT = "postroadalert"  # on whatever a `DeadLettered` event causes, so that alerts cannot loop
CLEANUP = "postroadcleanup"  # on a compensation and whatever it causes, so that no cancellation withdraws it
REVISION = "postroadrevision"  # on a message that replaced another with its id: what tells the two apart
BLOBS = "postroadblobs"  # the references to blobs that a codec has hidden, so that a sweep finds them
HANDED_OVER = "postroadhandedover"  # the buses that a command has passed through unhandled, in order
ERASED = "postroaderased"  # the only header that a reader of an erased message sees

ERASURE_SOURCE = "postroad.erasure"  # of the `Fault` that answers an erased request

# Headers that pass from a message to every message that it causes.
INHERITED_HEADERS = (SPLIT, ALERT, CLEANUP)


def is_internal_header(name: str) -> bool:
    """Whether a header routes messages or holds Postroad's own state, so that an outsider must not set it."""
    return name.startswith("postroad") or name == REPLY_TO


class SendOptions(TypedDict, total=False):
    """The keyword options of `Bus.send`, `Context.send` and the other sending methods. All are optional.

    Attributes:
        id: The message's id. A second send from this bus with the same id and channel is a duplicate. By
            default each send gets a new id. A type that declares `id=` takes it from its fields instead.
        to: The channel to send to, instead of the type's own.
        delay: How long to wait before the message is queued. Until then it does not block its key.
        at: The time, with a zone, at which the message is queued, instead of a `delay`. If it has passed, the
            message is queued at once.
        replace: Withdraw the earlier message with this id and channel, and send this one instead. If the
            earlier one has already begun, this one is still sent, unless it has the same body and time.
        expires: A duration, or a time with a zone. If the message has not been handled by then, it becomes a
            dead letter with the reason `expired`.
        headers: Headers with `str`, `int` or `bool` values.
        correlation_id: The id of the conversation. The default is that of the message being handled, or else
            the new message's own id.
        reply_to: The channel for the reply or `Fault`, or a message class whose channel to use.
        tenant: Whom the message is for, as 1 to 255 bytes of text, an int or a UUID. The default is the
            type's `tenant=` field, or else the tenant of the message being handled.
        priority: A whole number from -100 to 100, where higher goes first. The default is the type's.
    """

    id: str | None
    to: str | None
    delay: Duration | None
    at: datetime | None
    replace: bool
    expires: Duration | datetime | None
    headers: Headers | None
    correlation_id: str | None
    reply_to: str | type | None
    tenant: str | int | UUID | None
    priority: int | None


class Outgoing(msgspec.Struct, gc=False, omit_defaults=True):
    """An encoded message that is ready to be stored."""

    id: str
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str  # the source or ANY_SOURCE; duplicates have the same channel, scope and id
    key: str | None
    version: int
    body: bytes | None
    content_type: str | None
    headers: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    cause: int | None = None  # the causing message's number in the log
    sender: int | None = None  # the subscription whose handler sent it
    hops: int = 0
    delay: float | None = None
    lifetime: float | None = None  # counted from acceptance, by the store's clock
    expires_at: float | None = None
    local: bool = False  # never relayed to a broker
    invalid: str | None = None  # if set, it is stored as an `invalid` dead letter with this error
    conflict: str | None = None  # the same with the reason `conflict`, for a possible duplicate
    tenant: str | None = None
    priority: int = 0
    at: float | None = None  # when it is due; the store turns this into a delay by its own clock
    replaces: bool = False
    is_passed_on: bool = False  # A detour's filter sent it, so it takes its cause's place in the queue.

    @property
    def is_delayed(self) -> bool:
        return bool(self.delay or self.at)


def prepare(
    message: object, source: str, options: SendOptions, cause: Delivery | None = None, unknown: Kind = "event"
) -> Outgoing:
    """Validate a typed message or an `Envelope`, link it to its cause, and apply the send options.

    `unknown` is the kind to assume for an envelope whose type this process has not declared.
    """
    if isinstance(message, Envelope):
        outgoing = _from_envelope(message, options.get("to") or message.channel, unknown)
    else:
        outgoing = _from_typed(message, source)
    if cause is not None:
        follow(outgoing, cause)
    if options:
        _apply(outgoing, options)
    return outgoing


def _from_typed(message: object, source: str) -> Outgoing:
    declared = message_type(type(message))
    body, checked = declared.round_trip.encode(message)
    business_id = declared.id_of(checked)
    outgoing = Outgoing(
        business_id or new_id(),
        declared.name,
        declared.name,
        declared.kind,
        source,
        ANY_SOURCE if business_id else source,
        declared.key_of(checked),
        declared.version,
        body,
        declared.codec.content_type,
    )
    if declared.tenant_fields:
        outgoing.tenant = declared.tenant_of(checked)
    outgoing.priority, outgoing.local = declared.priority, declared.is_local
    if declared.may_hide_blobs:
        add_headers(outgoing, blob_header(declared, body))
    return outgoing


def blob_header(declared: MessageType, body: bytes | None, version: int | None = None) -> Headers:
    """Names the blobs that a search of the body would miss, because the codec compresses or encrypts it."""
    if declared.may_hide_blobs and body is not None:
        with suppress(InvalidMessage):
            if references := hidden_references(declared.decode(body, version), body):
                return {BLOBS: " ".join(references)}
    return {}


def _from_envelope(envelope: Envelope, channel: str, unknown: Kind) -> Outgoing:
    """Keep the body unchanged. One that does not match its type later becomes an `invalid` dead letter."""
    if envelope.body is not None:
        limits.check_size(envelope.body)
        if is_json(envelope.content_type):
            limits.check_nesting(envelope.body)
    declared = type_named(envelope.type) or type_named(channel)
    headers = dict(envelope.headers)
    if declared and declared.may_hide_blobs:
        headers |= blob_header(declared, envelope.body, envelope.version)
    hops = str(headers.pop(HOPS, ""))
    outgoing = Outgoing(
        limits.check_text("id", envelope.id),
        check_channel(channel),
        limits.check_text("type", envelope.type),
        "event" if channel.startswith(OUTSIDE_REPLIES) else declared.kind if declared else unknown,
        limits.check_text("source", envelope.source, limits.MAX_SOURCE),
        envelope.source,
        _optional("key", envelope.key),
        envelope.version,
        envelope.body,
        _optional("content type", envelope.content_type),
        limits.encode_headers(headers) if headers else None,
        _optional("correlation id", envelope.correlation_id),
        _optional("causation id", envelope.causation_id),
        hops=int(hops) if hops.isdecimal() and len(hops) < 10 else 0,
        expires_at=envelope.expires_at.timestamp() if envelope.expires_at else None,
    )
    if not 0 < envelope.version < 2**31:
        raise InvalidMessage(f"the version counts from 1, so it cannot be {envelope.version}")
    if envelope.tenant is not None:
        outgoing.tenant = checked_tenant(envelope.tenant)
    if envelope.priority is not None:
        outgoing.priority = checked_priority(envelope.priority)
    elif declared:
        outgoing.priority = declared.priority
    if declared and (declared.key_fields or declared.id_fields or declared.tenant_fields):
        is_newer = envelope.version > declared.version
        try:
            # A body of a newer version is decoded only for its key and id, so that a duplicate is recognised
            # both before and after the deploy.
            message = declared.decode(envelope.body, min(envelope.version, declared.version))
            if declared.tenant_fields and outgoing.tenant is None:
                with suppress(InvalidMessage):  # The message can be handled without a tenant.
                    outgoing.tenant = declared.tenant_of(message)
            if not (is_newer and outgoing.key):
                outgoing.key = declared.key_of(message) or outgoing.key
            # A reply keeps its own id, because equal replies to two requests are not duplicates.
            if (business_id := declared.id_of(message)) and REPLIER not in envelope.headers:
                outgoing.id, outgoing.scope = business_id, ANY_SOURCE
        except InvalidMessage:
            # The worker will hit the same error, and dead-letter the message or park it until the deploy.
            if is_newer and declared.id_fields:
                outgoing.scope = ANY_SOURCE
    if REVISION in headers:
        outgoing.scope = revision_scope(limits.check_text("revision", str(headers[REVISION])), outgoing.scope)
    return outgoing


def revision_scope(revision: object, scope: str) -> str:
    """A replacement has a scope of its own, or it would be a duplicate of the message that it replaces."""
    return f"revision {revision} {scope}"


def stated_priority(envelope: Envelope) -> int | None:
    """The priority to write for another system. The usual 0 is left out, unless it overrides the type's."""
    if envelope.priority != 0:
        return envelope.priority
    declared = type_named(envelope.type)
    return 0 if declared and declared.priority else None


def _optional(what: str, text: str | None) -> str | None:
    return None if text is None else limits.check_text(what, text)


def follow(outgoing: Outgoing, cause: Delivery) -> None:
    """Record the message's cause, and inherit its correlation id, tenant, hop count and internal headers."""
    outgoing.cause = cause.message
    outgoing.causation_id = cause.id
    outgoing.correlation_id = cause.correlation_id or cause.id
    outgoing.hops = cause.hops + 1
    if outgoing.tenant is None:
        outgoing.tenant = cause.tenant
    if cause.encoded_headers:
        headers = cause.headers
        add_headers(outgoing, {name: headers[name] for name in INHERITED_HEADERS if name in headers})


def keep_priority(outgoing: Outgoing, cause: Delivery) -> None:
    """For a message that carries on its cause's work, such as a reply. Its type's own priority wins."""
    outgoing.priority = outgoing.priority or cause.priority


def add_headers(outgoing: Outgoing, headers: Headers) -> None:
    if headers:
        earlier = limits.decode_headers(outgoing.headers)
        outgoing.headers = limits.encode_headers(merge_headers(earlier, headers))


def merge_headers(own: Headers, added: Headers) -> Headers:
    """A message keeps its own list of blobs, because headers copied from another name that one's."""
    return {**own, **added, **({BLOBS: own[BLOBS]} if BLOBS in own else {})}


def handed_over_by(headers: Headers) -> list[str]:
    return str(headers.get(HANDED_OVER, "")).split()


def _apply(outgoing: Outgoing, options: SendOptions) -> None:
    if unknown := options.keys() - SendOptions.__optional_keys__:
        raise TypeError(
            f"send has no option {min(unknown)!r}: choose from {', '.join(SendOptions.__annotations__)}"
        )
    if (given_id := options.get("id")) is not None:
        if outgoing.scope == ANY_SOURCE and given_id != outgoing.id:
            raise InvalidMessage(f"{outgoing.type} takes its id from its own fields: leave id= out")
        outgoing.id = limits.check_text("id", given_id)
    if (channel := options.get("to")) is not None:
        outgoing.channel = check_channel(channel)
    if (correlation_id := options.get("correlation_id")) is not None:
        outgoing.correlation_id = limits.check_text("correlation id", correlation_id)
    if (tenant := options.get("tenant")) is not None:
        outgoing.tenant = checked_tenant(tenant)
    if (priority := options.get("priority")) is not None:
        outgoing.priority = checked_priority(priority)
    if (delay := options.get("delay")) is not None:
        outgoing.delay = seconds("delay=", delay, InvalidMessage) or None
    if (at := options.get("at")) is not None:
        if delay is not None:
            raise InvalidMessage("at= and delay= both say when the message is due: give one of them")
        outgoing.at = timestamp("at=", at, InvalidMessage)
    if outgoing.is_delayed:
        outgoing.hops = 0  # A chain of delayed messages is a periodic job, not a runaway loop.
    if options.get("replace"):
        if given_id is None and outgoing.scope != ANY_SOURCE:
            raise InvalidMessage("replace=True needs the id of the message to replace: give id=")
        outgoing.replaces = True
    expires = options.get("expires")
    if isinstance(expires, datetime):
        if expires.tzinfo is None:
            raise InvalidMessage("expires= has no time zone: give it one, or give a duration")
        outgoing.expires_at = expires.timestamp()
    elif expires is not None:
        outgoing.lifetime = seconds("expires=", expires, InvalidMessage)
    add_headers(outgoing, options.get("headers") or {})
    if (reply_to := options.get("reply_to")) is not None:
        address = check_channel(reply_to) if isinstance(reply_to, str) else message_type(reply_to).name
        add_headers(outgoing, {REPLY_TO: address})
