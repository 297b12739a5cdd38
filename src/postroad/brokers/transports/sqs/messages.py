"""Converts between envelopes and the messages of SQS and SNS.

Both take only non-empty text of XML's characters, and ten attributes. So the CloudEvent attributes that other
systems read most have one each, the rest share a JSON object, and a body that is not such text is Base64.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from postroad import Raw
from postroad.brokers import Departure, Received, wire

CHANNEL = "postroadchannel"
RECIPIENTS = "postroadto"  # a JSON array of the queues' names, which their filter policies match
REST = "postroadattributes"
ENCODING = "postroadencoding"

_ESCAPED_CHANNEL = ":channel"  # in REST, where no header of the sender's has a colon
_CONTENT_TYPE = "content-type"
_SEPARATE = ("ce_specversion", "ce_id", "ce_source", "ce_type", _CONTENT_TYPE, "traceparent")
_TEXT = re.compile("[\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]+")
_GROUP = re.compile(r"[!-~]{1,128}")
_NOTHING = "-"  # in place of an empty body
_DELIVERY_PROPERTIES = ("ApproximateReceiveCount", "ApproximateFirstReceiveTimestamp")


class Message(NamedTuple):
    """A message in the form that both services take."""

    body: str
    attributes: dict[str, dict[str, str]]
    group: str
    digest: str
    size: int


class _Attribute(msgspec.Struct, rename="pascal"):
    type: str
    value: str | int | float


class _Notification(msgspec.Struct, rename="pascal"):
    """What SNS puts around a message, unless the subscription has raw delivery."""

    type: str
    message_id: str
    topic_arn: str
    message: str
    subject: str | None = None
    message_attributes: dict[str, _Attribute] = {}


def encode(departure: Departure, recipients: Sequence[str] | None = None) -> Message:
    envelope, kind = departure
    rest = wire.headers_of(envelope, kind, "ce_")
    if envelope.content_type:
        rest[_CONTENT_TYPE] = envelope.content_type
    separate = {CHANNEL: envelope.channel} if _TEXT.fullmatch(envelope.channel) else {}
    if not separate:
        rest[_ESCAPED_CHANNEL] = envelope.channel
    separate |= {name: rest.pop(name) for name in _SEPARATE if _TEXT.fullmatch(rest.get(name, ""))}
    separate[REST] = json.dumps(rest, separators=(",", ":"))
    body = (envelope.body or b"").decode(errors="surrogateescape")
    if not envelope.body:
        body, separate[ENCODING] = _NOTHING, "empty"
    elif not _TEXT.fullmatch(body):
        body, separate[ENCODING] = base64.b64encode(envelope.body).decode(), "base64"
    attributes = {name: {"DataType": "String", "StringValue": value} for name, value in separate.items()}
    if recipients is not None:
        attributes[RECIPIENTS] = {"DataType": "String.Array", "StringValue": json.dumps(recipients)}
    parts = [body, *(part for name, each in attributes.items() for part in (name, *each.values()))]
    content = "\0".join(parts).encode()
    # AWS drops a message whose deduplication id it has seen in the last five minutes. A digest of
    # everything lets it drop only an exact copy, so that the store still sees a conflicting message.
    digest = hashlib.sha256(content).hexdigest()
    group = digest if envelope.key is None else _group_of(envelope.key)
    return Message(body, attributes, group, digest, len(content) - len(parts) + 1)


def _group_of(key: str) -> str:
    return key if _GROUP.fullmatch(key) else hashlib.sha256(key.encode()).hexdigest()


def decode(message: Mapping[str, Any], queue: str, channel: str | None, is_fifo: bool) -> Received | None:
    """Read a message of a queue that is bound to `channel`, or else is the service's own.

    Returns:
        None for another service's message, which SNS delivers until a new filter policy is in effect.
    """
    system = message.get("Attributes", {})
    properties = {name: value for name, value in system.items() if name not in _DELIVERY_PROPERTIES}
    properties |= {"queue": queue, "MessageId": message["MessageId"]}
    body, attributes = _unwrap(message, properties)
    group = system.get("MessageGroupId")
    is_ours = REST in attributes
    headers, problem = attributes, None
    try:
        if channel is None and queue not in json.loads(attributes.get(RECIPIENTS, f'["{queue}"]')):
            return None
        if is_ours:
            body, headers, own_channel = _expand(body, attributes)
            channel = channel or own_channel
    except (ValueError, TypeError, RecursionError):
        problem = "the attributes that begin with `postroad` are damaged: send it again without them"
    if not channel and not problem:
        problem = f"it came to {queue} without a channel: send it to a queue or topic that has a binding"
    content_type = headers.pop(_CONTENT_TYPE, None) if is_ours else _foreign_content_type(headers)
    raw_headers = {name: each.encode() if isinstance(each, str) else each for name, each in headers.items()}
    # The group of one of Postroad's messages may be a digest, and a standard queue's groups have no order.
    key = group if is_fifo and not is_ours else None
    arrival = wire.Arrival(
        channel=channel or "unknown",
        body=body,
        headers=headers,
        native={"datacontenttype": content_type, "partitionkey": key},
        source="/sqs",
        position=properties["MessageId"],
        redelivered=int(system.get("ApproximateReceiveCount", 1)) > 1,
        problem=problem,
        raw=Raw(body=body, key=group and group.encode(), headers=raw_headers, properties=properties),
    )
    return wire.read(arrival)


def _unwrap(message: Mapping[str, Any], properties: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """The body and attributes as the sender gave them. A notification's own fields go to `properties`."""
    body = message["Body"].encode(errors="surrogatepass")
    attributes = {
        name: each.get("StringValue", each.get("BinaryValue"))
        for name, each in message.get("MessageAttributes", {}).items()
    }
    if REST in attributes or b'"TopicArn"' not in body:
        return body, attributes
    with suppress(ValueError, RecursionError):  # Whatever is not a notification is a plain message.
        notification = msgspec.json.decode(body, type=_Notification)
        if notification.type == "Notification":
            attributes |= {
                name: base64.b64decode(str(each.value)) if each.type.startswith("Binary") else str(each.value)
                for name, each in notification.message_attributes.items()
            }
            # SNS may deliver a message twice, and only its own id is then the same.
            properties |= {
                "MessageId": wire.as_name(notification.message_id),
                "TopicArn": notification.topic_arn,
            }
            if notification.subject is not None:
                properties["Subject"] = notification.subject
            return notification.message.encode(), attributes
    return body, attributes


def _expand(body: bytes, attributes: Mapping[str, Any]) -> tuple[bytes, dict[str, Any], str | None]:
    """Undo `encode`. Returns the body, the headers and the channel."""
    headers = {name: each for name, each in attributes.items() if name not in (RECIPIENTS, REST, ENCODING)}
    channel = headers.pop(CHANNEL, None)
    headers |= msgspec.json.decode(attributes[REST], type=dict[str, str])
    if encoding := attributes.get(ENCODING):
        body = b"" if encoding == "empty" else base64.b64decode(body, validate=True)
    return body, headers, headers.pop(_ESCAPED_CHANNEL, channel)


def _foreign_content_type(headers: Mapping[str, object]) -> object:
    names = (name for name in headers if name.lower() in (_CONTENT_TYPE, "contenttype"))
    return next((headers[name] for name in names), None)
