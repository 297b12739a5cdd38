"""CloudEvents 1.0 in the JSON event format, which the specification calls structured mode.

The `cloudevents` package is not used because it changes events: it parses `data` and so rounds its numbers,
and makes up a missing `id` or `time`. It also rejects the null attributes that the format allows.
"""

import base64
import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import is_internal_header, stated_priority
from postroad.core.messages.scheduling import PRIORITY, TENANT, foreign_priority, foreign_tenant
from postroad.core.serialization.content_types import JSON, is_json

__all__ = ["CONTENT_TYPE", "from_structured", "to_structured"]

CONTENT_TYPE = "application/cloudevents+json"
"""The media type of a CloudEvent in structured mode."""

MAX_EVENT = limits.MAX_BODY * 4 // 3 + 2 * limits.MAX_HEADERS  # Leaves room for the largest body in base64.

_REQUIRED = ("specversion", "id", "source", "type")
_ENVELOPE_TEXT = {"partitionkey": "key", "correlationid": "correlation_id", "causationid": "causation_id"}
_MAPPED = {*_REQUIRED, *_ENVELOPE_TEXT, "datacontenttype", "expirytime"}
_TEXT_ATTRIBUTES = {*_MAPPED, "subject", "dataschema", "time"}

_NAME = re.compile(r"[A-Za-z0-9]+")
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_FORBIDDEN = re.compile(f"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")
_URI_MARKS = "-._~:/?#[]@!$&'()*+,;="
_URI = rf"(?:[A-Za-z0-9{re.escape(_URI_MARKS)}]|%[0-9A-Fa-f]{{2}})*+"
_TOKEN = r"[-\w!#$%&'*+.^`|~]+"
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_SHAPES = {
    "source": (re.compile(_URI), "a URI reference such as /shops/7, with other characters percent-encoded"),
    "dataschema": (re.compile(rf"[A-Za-z][A-Za-z0-9+.-]*:{_URI}"), "an absolute URI"),
    "datacontenttype": (re.compile(rf"{_TOKEN}/{_TOKEN} *(;.*)?"), "a media type such as application/json"),
}
_CHARSET = re.compile(r';\s*charset="?([^";\s]+)', re.IGNORECASE)
# Python has these codecs too, and the first two take quadratic time.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_any_json = msgspec.json.Decoder(msgspec.Raw).decode


def from_structured(json: bytes, channel: str) -> Envelope:
    """Parse one CloudEvent. JSON `data` keeps its exact bytes.

    Args:
        json: The event, as UTF-8 JSON.
        channel: The channel to put in the envelope.

    Returns:
        The envelope. Attributes that have no field in it become its headers, named in lower case.

    Raises:
        InvalidMessage: The event does not conform to CloudEvents 1.0, or is over a limit.
    """
    if len(json) > MAX_EVENT:
        limits.check_size(json)
    try:
        members = _members(json.decode("utf-8-sig"))
        data, data_base64 = members.pop("data", None), members.pop("data_base64", None)
        decoded = {name: msgspec.json.decode(value) for name, value in members.items()}
        attributes = _in_lower_case({name: value for name, value in decoded.items() if value is not None})
        tenant = foreign_tenant(attributes.pop(TENANT, None))
        priority = foreign_priority(attributes.pop(PRIORITY, None))
        _check_attributes(attributes)
        content_type = attributes.get("datacontenttype", None if data is None else JSON)
        body = _body(data, data_base64, content_type)
    except RecursionError:
        raise limits.too_deep() from None
    except UnicodeDecodeError:
        raise InvalidMessage("the CloudEvent is not UTF-8 text: encode it as UTF-8") from None
    except msgspec.DecodeError as error:
        raise InvalidMessage(f"a CloudEvent must be one JSON object: {error}") from None

    headers = {name: value for name, value in attributes.items() if name not in _MAPPED}
    # Another producer's `dataversion`, such as "2.1", is a valid extension and stays a header.
    numbered = re.fullmatch(r"[1-9][0-9]{0,8}", str(headers.get("dataversion")))
    version = int(headers.pop("dataversion")) if numbered else 1
    limits.encode_headers(headers)
    expiry = attributes.get("expirytime")
    return Envelope(
        id=limits.check_text("CloudEvent attribute `id`", attributes["id"]),
        channel=channel,
        type=limits.check_text("CloudEvent attribute `type`", attributes["type"]),
        source=limits.check_text("CloudEvent attribute `source`", attributes["source"], limits.MAX_SOURCE),
        body=body,
        content_type=content_type,
        version=version,
        headers=headers,
        expires_at=None if expiry is None else _timestamp("expirytime", expiry),
        tenant=None if tenant and _FORBIDDEN.search(tenant) else tenant,
        priority=priority,
        **_envelope_text(attributes),
    )


def to_structured(envelope: Envelope) -> bytes:
    """Write an envelope as a CloudEvent, from which `from_structured` gets the same body bytes.

    Args:
        envelope: The message. Its headers become extension attributes, named in lower case.

    Returns:
        The event, as UTF-8 JSON.

    Raises:
        InvalidMessage: A header or field is not valid as a CloudEvents attribute.
    """
    headers = _in_lower_case(envelope.headers)
    for name in headers:
        if name in _MAPPED or name in (TENANT, PRIORITY):
            raise InvalidMessage(f"header `{name}` has the name of a CloudEvent attribute: rename it")
    attributes = {
        "specversion": "1.0",
        "id": envelope.id,
        "source": quote(envelope.source, safe=_URI_MARKS + "%"),
        "type": envelope.type,
        "datacontenttype": envelope.content_type,
        **{name: getattr(envelope, field) for name, field in _ENVELOPE_TEXT.items()},
        "expirytime": envelope.expires_at and envelope.expires_at.astimezone(UTC).isoformat(),
        TENANT: envelope.tenant,
        PRIORITY: stated_priority(envelope),
        **headers,
        **({"dataversion": envelope.version} if envelope.version != 1 else {}),
    }
    attributes = {name: value for name, value in attributes.items() if value is not None}
    _check_attributes(attributes)
    return msgspec.json.encode(attributes | _data_member(envelope.body, envelope.content_type))


def _in_lower_case(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The specification asks for lower-case names, but Google sends names such as `methodName`."""
    lowered: dict[str, Any] = {}
    for name, value in attributes.items():
        lower = name.lower()
        if not _NAME.fullmatch(name):
            raise _invalid(name, "is wrongly named: use only the letters a-z and digits")
        if lower == "data":
            raise _invalid(name, "has the name of the event's `data`: rename it")
        # Only the exact name sets one of Postroad's own attributes, so that no filter by name can be evaded.
        if name != lower and is_internal_header(lower):
            continue
        if lowered.setdefault(lower, value) != value:
            raise _invalid(lower, "is given twice, in different letter case: keep one")
    return lowered


def _envelope_text(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        field: limits.check_text(f"CloudEvent attribute `{name}`", attributes[name])
        for name, field in _ENVELOPE_TEXT.items()
        if name in attributes
    }


def _invalid(name: str, fault: str) -> InvalidMessage:
    shown = name[:80].encode("unicode_escape").decode()
    return InvalidMessage(f"the CloudEvent attribute `{shown}` {fault}")


def _check_attributes(attributes: Mapping[str, object]) -> None:
    for name in _REQUIRED:
        if name not in attributes:
            raise _invalid(name, "is missing: add it")
    if attributes["specversion"] != "1.0":
        raise _invalid("specversion", f'is {attributes["specversion"]!r:.40}: only the string "1.0" is read')
    for name, value in attributes.items():
        if isinstance(value, str):
            _check_string(name, value)
        elif name in _TEXT_ATTRIBUTES:
            raise _invalid(name, "must be a string: put it in quotes")
        elif not isinstance(value, int):
            raise _invalid(name, "must be a string, a boolean or a whole number: send it as a string")
        elif not -(2**31) <= value < 2**31:
            raise _invalid(name, "does not fit a 32-bit integer: send it as a string")


def _check_string(name: str, value: str) -> None:
    if forbidden := _FORBIDDEN.search(value):
        raise _invalid(name, f"holds the forbidden character U+{ord(forbidden[0]):04X}: remove it")
    if not value and name in _TEXT_ATTRIBUTES:
        raise _invalid(name, "is empty: give it a value")
    if name in ("time", "expirytime"):
        _timestamp(name, value)
    elif name in _SHAPES and not _SHAPES[name][0].fullmatch(value):
        raise _invalid(name, f"is {value!r:.80}: write {_SHAPES[name][1]}")


def _timestamp(name: str, text: str) -> datetime:
    try:
        if _TIMESTAMP.fullmatch(text):
            second = "59" if text[17:19] == "60" else text[17:19]  # datetime has no leap seconds.
            return datetime.fromisoformat(f"{text[:17]}{second}{text[19:]}".upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise _invalid(name, f"is {text!r:.80}: write an RFC 3339 time such as 2030-01-31T09:30:00Z")


def _charset(content_type: str | None) -> str:
    stated = _CHARSET.search(content_type or "")
    name = codecs.lookup(stated[1] if stated else "utf-8").name
    if name in _NOT_CHARSETS:
        raise LookupError(name)
    return name


def _body(
    data: msgspec.Raw | None, data_base64: msgspec.Raw | None, content_type: str | None
) -> bytes | None:
    encoded = None if data_base64 is None else msgspec.json.decode(data_base64)
    if encoded is not None:
        if data is not None:
            raise _invalid("data_base64", "stands beside `data`: keep only one of them")
        try:
            body = base64.b64decode(encoded, validate=True)
        except (ValueError, TypeError):
            raise _invalid("data_base64", "is not base64: encode the bytes by RFC 4648") from None
    elif data is None:
        return None
    elif is_json(content_type):
        body = bytes(data)
    elif (text := msgspec.json.decode(data)) is None:
        return None
    elif not isinstance(text, str):
        raise _invalid("data", f"must be a string for {content_type}: or set a JSON `datacontenttype`")
    else:
        try:
            body = text.encode(_charset(content_type))
        except (LookupError, UnicodeError):
            raise _invalid("data", f"cannot be written as {content_type}: use charset=utf-8") from None
    limits.check_size(body)
    if is_json(content_type):
        limits.check_nesting(body)
    return body


def _data_member(body: bytes | None, content_type: str | None) -> dict[str, object]:
    """Use `data` if that carries the body byte for byte, and otherwise `data_base64`."""
    if body is None:
        return {}
    media_type = (content_type or "").partition(";")[0].strip().lower()
    try:
        if is_json(content_type):
            if bytes(_any_json(body.decode())) == body:
                return {"data": msgspec.Raw(body)}
        elif media_type.startswith("text/") or media_type.endswith(("/xml", "+xml")):
            text = body.decode(_charset(content_type))
            if text.encode(_charset(content_type)) == body:
                return {"data": text}
    except (msgspec.DecodeError, RecursionError, LookupError, UnicodeError):
        pass
    return {"data_base64": base64.b64encode(body).decode()}
