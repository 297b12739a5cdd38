"""A message on its way into the store, checked against its type and the limits."""

from datetime import datetime
from typing import TypedDict

import msgspec

from postroad.core import limits
from postroad.core.durations import Duration, seconds
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import HOPS, Envelope, Headers, is_json
from postroad.core.messages.ids import new_id
from postroad.core.messages.topics import OUTSIDE_REPLIES, check_channel
from postroad.core.messages.types import Kind, message_type, type_named
from postroad.core.runs.delivery import Delivery

ANY_SOURCE = ""  # the scope of a business id

REPLY_TO = "replyto"  # the header with the channel for a reply
REPLIER = "postroadreplier"  # on a reply, the "bus/subscription" that gave it
SPLIT = "postroadsplit"
ALERT = "postroadalert"  # on all that comes of a dead letter's event, which must cause no other

# Headers that pass from a message to all that it causes.
INHERITED_HEADERS = (SPLIT, ALERT)


class SendOptions(TypedDict, total=False):
    id: str | None  # a second send with the same id is a repeat
    to: str | None  # a channel other than the type's own
    delay: Duration | None
    expires: Duration | datetime | None  # past this, it is a dead letter instead of being handled
    headers: Headers | None
    correlation_id: str | None
    reply_to: str | type | None  # the channel for its reply or `Fault`, or the type whose channel that is


class Outgoing(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str  # with channel and id, the identity: the source, or ANY_SOURCE
    key: str | None
    version: int
    body: bytes | None
    content_type: str | None
    headers: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    cause: int | None = None  # the causing message's place in the log
    sender: int | None = None  # the subscription whose handler sent it
    hops: int = 0
    delay: float | None = None
    lifetime: float | None = None  # counted from acceptance, by the store's clock
    expires_at: float | None = None
    local: bool = False  # never relayed to a broker
    invalid: str | None = None  # why it is kept as a dead letter instead of being delivered
    conflict: str | None = None  # likewise, for one that may or may not be a repeat


def prepare(
    message: object, source: str, options: SendOptions, cause: Delivery | None = None, unknown: Kind = "event"
) -> Outgoing:
    """Check a typed message or an `Envelope`, and apply the sender's options and its cause.

    An envelope whose type this process has not declared is of the kind `unknown`.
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
    return Outgoing(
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


def _from_envelope(envelope: Envelope, channel: str, unknown: Kind) -> Outgoing:
    """An envelope's body goes in as it is: if it is wrong, it ends as an `invalid` dead letter."""
    if envelope.body is not None:
        limits.check_size(envelope.body)
        if is_json(envelope.content_type):
            limits.check_nesting(envelope.body)
    declared = type_named(envelope.type) or type_named(channel)
    headers = dict(envelope.headers)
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
    if declared and (declared.key_fields or declared.id_fields):
        is_newer = envelope.version > declared.version
        try:
            # A newer body is read only for its identity, so that a repeat is one after the deploy too.
            message = declared.decode(envelope.body, min(envelope.version, declared.version))
            if not (is_newer and outgoing.key):
                outgoing.key = declared.key_of(message) or outgoing.key
            # Two requests may get the same answer, and neither reply is a repeat.
            if (business_id := declared.id_of(message)) and REPLIER not in envelope.headers:
                outgoing.id, outgoing.scope = business_id, ANY_SOURCE
        except InvalidMessage:
            # Its handler will find the same fault, and keep it as a dead letter or for the deploy.
            if is_newer and declared.id_fields:
                outgoing.scope = ANY_SOURCE
    return outgoing


def _optional(what: str, text: str | None) -> str | None:
    return None if text is None else limits.check_text(what, text)


def follow(outgoing: Outgoing, cause: Delivery) -> None:
    outgoing.cause = cause.message
    outgoing.causation_id = cause.id
    outgoing.correlation_id = cause.correlation_id or cause.id
    outgoing.hops = cause.hops + 1
    if cause.encoded_headers:
        headers = cause.headers
        add_headers(outgoing, {name: headers[name] for name in INHERITED_HEADERS if name in headers})


def add_headers(outgoing: Outgoing, headers: Headers) -> None:
    if headers:
        earlier = msgspec.json.decode(outgoing.headers) if outgoing.headers else {}
        outgoing.headers = limits.encode_headers({**earlier, **headers})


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
    if (delay := options.get("delay")) is not None:
        outgoing.delay = seconds("delay=", delay, InvalidMessage) or None
        if outgoing.delay:
            outgoing.hops = 0  # a message that schedules the next one is a clock, not a runaway loop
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
