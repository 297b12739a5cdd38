"""Converts between an envelope and a broker's headers and body.

It writes CloudEvents in binary mode. It reads binary mode, structured mode and plain messages.
"""

import base64
import json
import re
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from postroad.brokers.protocol import Received
from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import HOPS, Envelope
from postroad.core.messages.outgoing import REPLY_TO, stated_priority
from postroad.core.messages.scheduling import PRIORITY, TENANT, foreign_priority, foreign_tenant
from postroad.core.messages.types import Kind
from postroad.core.serialization.content_types import JSON, is_json
from postroad.formats.cloudevents import from_structured

ORIGINAL = "original"  # The header that keeps an unusable message's channel, properties and headers.

# Postroad's own extension attributes.
KIND = "postroadkind"
NO_BODY = "postroadnobody"  # AMQP cannot tell a missing body from an empty one.
EXACT_HEADERS = "postroadheaders"  # A JSON object of the headers whose name or type a broker would change.

PREFIXES = ("cloudEvents_", "cloudEvents:", "ce_", "ce-")
_RESERVED = {
    *("specversion", "id", "source", "type", "datacontenttype", "data", "dataversion"),
    *("partitionkey", "correlationid", "causationid", "expirytime", KIND, NO_BODY, EXACT_HEADERS),
    *(TENANT, PRIORITY),
}
_USUAL_ATTRIBUTES = {prefix + name: name for prefix in PREFIXES for name in (*_RESERVED, HOPS)}
_ATTRIBUTE_NAME = re.compile(r"[a-z0-9]{1,200}")
# Brokers interpret CC, BCC and many lower-case x- names. CloudEvents readers interpret the others.
_PLAIN_NAME = re.compile(r"(?!B?CC$|x-|(?i:ce[-_]|cloudevents|content-type$))[\w.-]{1,200}", re.ASCII)
_KINDS: dict[str, Kind] = {"command": "command", "document": "document"}
_MAX_SEPARATE_HEADERS = 100  # Any more go in EXACT_HEADERS, so that the headers fit in one AMQP frame.
_VERSION = re.compile(r"[1-9][0-9]{0,8}")
_exact_headers = msgspec.json.Decoder(dict[str, str | int | bool]).decode


class Arrival(msgspec.Struct):
    """A message as a broker delivered it, not yet validated."""

    channel: str | bytes
    body: bytes | None
    headers: Mapping[Any, object]
    native: Mapping[str, object]
    """The broker's own fields, each under the name of the CloudEvent attribute for which it is a default."""
    source: str
    """The source of a message that does not name one."""
    position: str | None = None
    redelivered: bool = False
    problem: str | None = None


def headers_of(envelope: Envelope, kind: Kind, prefix: str) -> dict[str, str]:
    """Encode all of an envelope but its channel, content type and body. Attributes start with `prefix`."""
    priority = stated_priority(envelope)
    attributes = {
        "specversion": "1.0",
        "id": envelope.id,
        "source": envelope.source,
        "type": envelope.type,
        "partitionkey": envelope.key,
        "correlationid": envelope.correlation_id,
        "causationid": envelope.causation_id,
        "dataversion": None if envelope.version == 1 else str(envelope.version),
        "expirytime": envelope.expires_at.astimezone(UTC).isoformat() if envelope.expires_at else None,
        KIND: None if kind == "event" else kind,
        NO_BODY: "true" if envelope.body is None else None,
        TENANT: envelope.tenant,
        PRIORITY: None if priority is None else str(priority),
    }
    headers = {prefix + name: value for name, value in attributes.items() if value is not None}
    exact = {}
    for number, (name, value) in enumerate(envelope.headers.items()):
        wire_name = _wire_name(name, prefix) if number < _MAX_SEPARATE_HEADERS else None
        if wire_name:
            headers[wire_name] = _text(name, value)
        if wire_name and name in ("traceparent", "tracestate"):
            headers[name] = headers[wire_name]  # Other systems' tracing reads the name without a prefix.
        if not wire_name or not isinstance(value, str):
            exact[name] = value
    if exact:
        headers[prefix + EXACT_HEADERS] = msgspec.json.encode(exact).decode()
    return headers


@lru_cache(256)
def _wire_name(name: str, prefix: str) -> str | None:
    """The name under which other systems can read a header, or None if no name is safe."""
    if _ATTRIBUTE_NAME.fullmatch(name) and name not in _RESERVED:
        return prefix + name
    return name if _PLAIN_NAME.fullmatch(name) else None


def read(arrival: Arrival) -> Received:
    """Decode an arrival. This never raises: an unusable message comes back with its `problem` set."""
    problem = arrival.problem
    if problem is None:
        try:
            return _read(arrival)
        except InvalidMessage as error:
            problem = limits.storable(str(error))
    return _without_id(arrival, _keep_whole(arrival))._replace(problem=problem)


def _read(arrival: Arrival) -> Received:
    channel = limits.check_text("channel", _text("channel", arrival.channel))
    attributes, headers = _split(arrival.headers)
    for name, value in arrival.native.items():
        if value and name not in attributes:
            attributes[name] = _text(name, value)
    binary = "specversion" in attributes
    if not binary and attributes.get("datacontenttype", "").lower().startswith("application/cloudevents"):
        event = _structured(arrival.body or b"", channel, attributes, headers)
        return Received(event, "carried", arrival.redelivered)
    if binary and attributes["specversion"] != "1.0":
        raise InvalidMessage(f"the CloudEvent's specversion is {attributes['specversion']!r:.40}: send 1.0")

    body = None if NO_BODY in attributes and not arrival.body else arrival.body
    content_type = _name(attributes, "datacontenttype") or (None if binary else JSON)
    if body and len(body) > limits.MAX_NESTING:
        limits.check_size(body)
        try:
            if is_json(content_type):
                limits.check_nesting(body)
        except InvalidMessage:
            if attributes.get("datacontenttype"):
                raise
            content_type = None  # JSON was only a guess, and a codec's bytes may be full of brackets.
    if not _RESERVED.issuperset(attributes):
        headers |= {name: value for name, value in attributes.items() if name not in _RESERVED}
    version = attributes.get("dataversion", "1")
    if version != "1" and not _VERSION.fullmatch(version):  # Another producer's, such as "2.1".
        headers["dataversion"], version = version, "1"
    if EXACT_HEADERS in attributes:
        try:
            headers |= _exact_headers(attributes[EXACT_HEADERS])
        except msgspec.DecodeError as error:
            raise InvalidMessage(f"`{EXACT_HEADERS}` must be a flat JSON object: {error}") from None
    if headers:
        limits.encode_headers(headers)
    envelope = Envelope(
        id=_name(attributes, "id") or "",
        channel=channel,
        type=_name(attributes, "type") or channel,
        source=_name(attributes, "source", limits.MAX_SOURCE) or arrival.source,
        body=body,
        content_type=content_type,
        key=_name(attributes, "partitionkey"),
        version=int(version),
        correlation_id=_name(attributes, "correlationid"),
        causation_id=_name(attributes, "causationid"),
        headers=headers,
        expires_at=_expiry(attributes.get("expirytime")),
        tenant=foreign_tenant(attributes[TENANT]) if TENANT in attributes else None,
        priority=foreign_priority(attributes[PRIORITY]) if PRIORITY in attributes else None,
    )
    if not envelope.id:
        return _without_id(arrival, envelope)
    return Received(envelope, "carried", arrival.redelivered, None, _KINDS.get(attributes.get(KIND, "")))


def _split(wire_headers: Mapping[Any, object]) -> tuple[dict[str, str], dict[str, Any]]:
    """Separate the CloudEvent attributes from the other headers."""
    attributes: dict[str, str] = {}
    headers: dict[str, Any] = {}
    for name, value in wire_headers.items():
        if value and (usual := _USUAL_ATTRIBUTES.get(name)):
            try:
                attributes[usual] = value if type(value) is str else _text(name, value)
            except InvalidMessage:
                if usual not in (TENANT, PRIORITY):
                    raise
        elif not isinstance(name, str):
            raise InvalidMessage(f"the header name {name!r:.80} is not UTF-8 text: encode it as UTF-8")
        elif value is None:
            continue
        elif name.startswith(PREFIXES):
            attributes[name[3:] if name[1] == "e" else name[12:]] = _text(name, value)
        else:
            headers[name] = _value(name, value)
    return attributes, headers


def _structured(body: bytes, channel: str, native: Mapping[str, str], headers: dict[str, Any]) -> Envelope:
    event = from_structured(body, channel)
    if REPLY_TO in native:
        headers[REPLY_TO] = native[REPLY_TO]
    headers |= event.headers
    limits.encode_headers(headers)
    return msgspec.structs.replace(
        event,
        key=event.key or _name(native, "partitionkey"),
        correlation_id=event.correlation_id or _name(native, "correlationid"),
        headers=headers,
    )


def _without_id(arrival: Arrival, envelope: Envelope) -> Received:
    envelope = msgspec.structs.replace(envelope, id=arrival.position or str(uuid.uuid4()))
    return Received(envelope, "position" if arrival.position else "made_up", arrival.redelivered)


def _name(attributes: Mapping[str, str], name: str, limit: int = limits.MAX_NAME) -> str | None:
    text = attributes.get(name)
    return limits.check_text(f"message's `{name}`", text, limit) if text else None


def _value(name: str, value: object) -> str | int:
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)  # A client may return a subclass of int.
    return _text(name, value)


def _text(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InvalidMessage(f"the message's `{name:.80}` is not UTF-8 text: encode it so") from None
    if isinstance(value, datetime):
        return value.isoformat()
    return json.dumps(_jsonable(value))


def _expiry(text: str | None) -> datetime | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise InvalidMessage(f"the `expirytime` is {text!r:.80}: write a time such as 2030-01-31T09:30:00Z")


def _keep_whole(arrival: Arrival) -> Envelope:
    """Wrap an unusable message in a storable envelope that loses nothing.

    The sender's id is not used, so that a fixed copy with that id is not dropped as a duplicate.
    """
    fields = {name: value for name, value in arrival.native.items() if value is not None}
    original = _jsonable({"channel": arrival.channel, **fields, "headers": arrival.headers})
    headers, body = {ORIGINAL: json.dumps(original)}, arrival.body
    try:
        limits.encode_headers(headers)
    except InvalidMessage:
        encoded = None if body is None else base64.b64encode(body).decode()
        headers, body = {}, json.dumps({ORIGINAL: original, "body_base64": encoded}).encode()
    channel = _usable(arrival.channel) or "unknown"
    keys = [arrival.headers.get(f"{prefix}partitionkey") for prefix in PREFIXES]
    return Envelope(
        id="",
        channel=channel,
        type=channel,
        source=arrival.source,
        body=body,
        content_type=None,
        key=next(filter(None, map(_usable, [*keys, arrival.native.get("partitionkey")])), None),
        headers=headers,
    )


def _usable(name: object) -> str | None:
    try:
        return None if name is None else limits.check_text("name", _text("name", name))
    except InvalidMessage:
        return None


def _jsonable(value: object) -> object:
    """Convert any header value to JSON data. Bytes that are not UTF-8 become surrogate escapes."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Mapping):
        return {_jsonable(name): _jsonable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
