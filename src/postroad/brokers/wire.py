"""Converts between an envelope and a broker's headers and body.

It writes CloudEvents in binary mode. It reads binary mode, structured mode and plain messages.
"""

import base64
import gzip
import hashlib
import io
import json
import re
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal

import msgspec

from postroad.brokers.protocol import Received
from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import HOPS, Envelope
from postroad.core.messages.outgoing import REPLY_TO, stated_priority
from postroad.core.messages.raw import INTAKE_HEADERS, Raw
from postroad.core.messages.scheduling import PRIORITY, TENANT, foreign_priority, foreign_tenant
from postroad.core.messages.types import Kind
from postroad.core.serialization.content_types import JSON, is_json
from postroad.formats.cloudevents import from_structured

ORIGINAL = "original"  # The header that keeps an unusable message's channel, properties and headers.

# Postroad's own extension attributes.
KIND = "postroadkind"
NO_BODY = "postroadnobody"  # AMQP cannot tell a missing body from an empty one.
EXACT_HEADERS = "postroadheaders"  # A JSON object of the headers whose name or type a broker would change.
DEFAULT_TIME = (
    "postroadtime"  # The `time` is when the store accepted it, and not one of the sender's headers.
)

PREFIXES = ("cloudEvents_", "cloudEvents:", "ce_", "ce-")
_RESERVED = {
    *("specversion", "id", "source", "type", "datacontenttype", "data", "dataversion"),
    *("partitionkey", "correlationid", "causationid", "expirytime", KIND, NO_BODY, EXACT_HEADERS),
    *(TENANT, PRIORITY, DEFAULT_TIME),
}
# The attributes that the store keeps as names, each with its limit in bytes.
_NAMES = {
    **dict.fromkeys(
        ["id", "type", "datacontenttype", "partitionkey", "correlationid", "causationid"], limits.MAX_NAME
    ),
    "source": limits.MAX_SOURCE,
}
_MAX_HEX = 32  # bytes; a longer value gets a digest
_COMPRESSED = ("gzip", "x-gzip", "deflate")
_USUAL_ATTRIBUTES = {prefix + name: name for prefix in PREFIXES for name in (*_RESERVED, HOPS, "time")}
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
    raw: Raw | None = None
    is_lossy: bool = False  # set while it is read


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
        "time": _time_of(envelope),
        NO_BODY: "true" if envelope.body is None else None,
        TENANT: envelope.tenant,
        PRIORITY: None if priority is None else str(priority),
    }
    headers = {prefix + name: value for name, value in attributes.items() if value is not None}
    exact = {}
    for number, (name, value) in enumerate(envelope.headers.items()):
        wire_name = _wire_name(name, prefix) if number < _MAX_SEPARATE_HEADERS else None
        if wire_name:
            headers[wire_name] = value if isinstance(value, str) else json.dumps(value)
        if wire_name and name in ("traceparent", "tracestate"):
            headers[name] = headers[wire_name]  # Other systems' tracing reads the name without a prefix.
        if not wire_name or not isinstance(value, str):
            exact[name] = value
    if attributes["time"]:
        headers[prefix + DEFAULT_TIME] = "true"
    if exact:
        headers[prefix + EXACT_HEADERS] = msgspec.json.encode(exact).decode()
    return headers


def _time_of(envelope: Envelope) -> str | None:
    return (
        envelope.accepted_at.isoformat() if envelope.accepted_at and "time" not in envelope.headers else None
    )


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
            _unpack(arrival)
            envelope, kind, has_type = _read(arrival)
        except InvalidMessage as error:
            problem = limits.storable(str(error))
    if problem is not None:
        envelope, kind, has_type = _keep_whole(arrival), None, False
    identity: Literal["carried", "position", "made_up"] = "carried"
    if not envelope.id:
        envelope = msgspec.structs.replace(envelope, id=arrival.position or str(uuid.uuid4()))
        identity, kind = "position" if arrival.position else "made_up", None
    return Received(
        envelope, identity, arrival.redelivered, problem, kind, arrival.raw, arrival.is_lossy, has_type
    )


def _unpack(arrival: Arrival) -> None:
    encoding = arrival.native.get("contentencoding")
    if not (encoding and arrival.body and as_name(encoding).lower() in _COMPRESSED):
        return
    try:
        unpacked = _decompressed(arrival.body, limits.MAX_BODY + 1)
    except (zlib.error, gzip.BadGzipFile, EOFError) as error:
        cause = "it is cut short" if isinstance(error, EOFError) else error
        raise InvalidMessage(
            f"the body is marked as {as_name(encoding)}, and cannot be unpacked: {cause}"
        ) from None
    if len(unpacked) > limits.MAX_BODY:
        raise InvalidMessage("the body unpacks to more than 16 MiB: send a reference to the content instead")
    arrival.body, arrival.native = unpacked, {**arrival.native, "contentencoding": None}
    arrival.raw = arrival.raw and msgspec.structs.replace(arrival.raw, body=unpacked)


def _decompressed(body: bytes, limit: int) -> bytes:
    """At most `limit` bytes. Senders mix the two encodings' names up, so the content decides."""
    if body.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit)
    stream = zlib.decompressobj()
    unpacked = stream.decompress(body, limit)
    if stream.unused_data:
        raise zlib.error("other bytes follow it")
    if len(unpacked) < limit and not stream.eof:
        raise EOFError
    return unpacked


def _read(arrival: Arrival) -> tuple[Envelope, Kind | None, bool]:
    """Also returns the message's kind, and whether it states a type."""
    if (channel := _text(arrival.channel)) is None:
        raise InvalidMessage("the message's channel is not UTF-8 text: encode it so")
    limits.check_text("channel", channel)
    attributes, headers = _split(arrival)
    for name, value in arrival.native.items():
        if value and name not in attributes:
            attributes[name] = _attribute(arrival, name, value)
    binary = "specversion" in attributes
    if not binary and attributes.get("datacontenttype", "").lower().startswith("application/cloudevents"):
        event = _structured(arrival.body or b"", channel, attributes, headers)
        return msgspec.structs.replace(event, headers=_within_limit(arrival, event.headers)), None, True
    if binary and attributes["specversion"] != "1.0":
        raise InvalidMessage(f"the CloudEvent's specversion is {attributes['specversion']!r:.40}: send 1.0")

    body = None if NO_BODY in attributes and not arrival.body else arrival.body
    content_type = attributes.get("datacontenttype") or (None if binary else JSON)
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
        headers = _within_limit(arrival, headers)
    envelope = Envelope(
        id=attributes.get("id") or "",
        channel=channel,
        type=attributes.get("type") or channel,
        source=attributes.get("source") or arrival.source,
        body=body,
        content_type=content_type,
        key=attributes.get("partitionkey"),
        version=int(version),
        correlation_id=attributes.get("correlationid"),
        causation_id=attributes.get("causationid"),
        headers=headers,
        expires_at=_expiry(attributes.get("expirytime")),
        tenant=foreign_tenant(attributes[TENANT]) if TENANT in attributes else None,
        priority=foreign_priority(attributes[PRIORITY]) if PRIORITY in attributes else None,
    )
    return envelope, _KINDS.get(attributes.get(KIND, "")), "type" in attributes


def _split(arrival: Arrival) -> tuple[dict[str, str], dict[str, Any]]:
    """Separate the CloudEvent attributes from the other headers. A header that is not text is left out."""
    attributes: dict[str, str] = {}
    headers: dict[str, Any] = {}
    for name, value in arrival.headers.items():
        if value and (usual := _USUAL_ATTRIBUTES.get(name)):
            attributes[usual] = _attribute(arrival, usual, value)
        elif value is None:
            continue
        elif isinstance(value, int) and isinstance(name, str) and not name.startswith(PREFIXES):
            headers[name] = value if isinstance(value, bool) else int(value)  # A client may subclass int.
        elif not isinstance(name, str) or (text := _text(value)) is None:
            arrival.is_lossy = True
        elif name.startswith(PREFIXES):
            attributes[name[3:] if name[1] == "e" else name[12:]] = text
        else:
            headers[name] = text
    if attributes.pop(DEFAULT_TIME, None):
        attributes.pop("time", None)
    return attributes, headers


def _attribute(arrival: Arrival, name: str, value: object) -> str:
    text = value if type(value) is str else _text(value)
    if name not in _NAMES:
        arrival.is_lossy |= text is None
        return text or ""
    if text is None or not _is_name(text, _NAMES[name]):
        arrival.is_lossy = True
        return as_name(value)
    return text


def as_name(value: object) -> str:
    """Any key or id as text that the store takes. Different values give different texts."""
    text = _text(value)
    if text and _is_name(text):
        return text
    given = value if isinstance(value, bytes) else (text or "").encode(errors="surrogatepass")
    return f"0x{given.hex()}" if len(given) <= _MAX_HEX else f"sha256:{hashlib.sha256(given).hexdigest()}"


def _is_name(text: str, limit: int = limits.MAX_NAME) -> bool:
    try:
        limits.check_text("name", text, limit)
    except InvalidMessage:
        return False
    return True


def _within_limit(arrival: Arrival, headers: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the headers that the store refuses, and then the largest until the rest fit."""
    with suppress(InvalidMessage):
        if headers.keys().isdisjoint(INTAKE_HEADERS):
            limits.encode_headers(headers)
            return dict(headers)
    arrival.is_lossy = True
    sizes = {}
    for name in headers.keys() - INTAKE_HEADERS:
        with suppress(InvalidMessage):
            sizes[name] = len(limits.encode_headers({name: headers[name]}).encode())
    smallest_first = sorted(sizes, key=lambda name: (sizes[name], name))
    totals = accumulate(sizes[name] for name in smallest_first)
    return {
        name: headers[name]
        for name, total in zip(smallest_first, totals, strict=True)
        if total <= limits.MAX_HEADERS
    }


def _structured(body: bytes, channel: str, native: Mapping[str, str], headers: dict[str, Any]) -> Envelope:
    event = from_structured(body, channel)
    if REPLY_TO in native:
        headers[REPLY_TO] = native[REPLY_TO]
    headers |= event.headers
    return msgspec.structs.replace(
        event,
        key=event.key or native.get("partitionkey"),
        correlation_id=event.correlation_id or native.get("correlationid"),
        headers=headers,
    )


def _text(value: object) -> str | None:
    """None for bytes that are not UTF-8."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return None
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
    channel = text if (text := _text(arrival.channel)) and _is_name(text) else "unknown"
    keys = [arrival.headers.get(f"{prefix}partitionkey") for prefix in PREFIXES]
    return Envelope(
        id="",
        channel=channel,
        type=channel,
        source=arrival.source,
        body=body,
        content_type=None,
        key=next(map(as_name, filter(None, [*keys, arrival.native.get("partitionkey")])), None),
        headers=headers,
    )


def _jsonable(value: object) -> object:
    """Convert any header value to JSON data. Bytes that are not UTF-8 become surrogate escapes."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Mapping):
        return {_jsonable(name): _jsonable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
