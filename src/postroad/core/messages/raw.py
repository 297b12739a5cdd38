"""A message in its broker's own terms, and how the store keeps that beside the envelope."""

import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

# Intake adds these headers. They are not the sender's, so handlers do not see them and no limit applies.
RAW = "postroadraw"
RECORD_KEY = "postroadrecordkey"  # a tombstone's own key, where it is ordered by another
PROBLEM = "postroadproblem"  # the digest of an unusable body, a space, and what is wrong with it
INTAKE_HEADERS = (RAW, RECORD_KEY, PROBLEM)


class Raw(msgspec.Struct, frozen=True, kw_only=True):
    """A message as its broker delivered it. The functions of `Bus.bind` get one, and `Context.raw` is one.

    Attributes:
        body: The payload, unpacked if it was compressed. None means that there is no body.
        key: Kafka's record key, or the `MessageGroupId` on SQS.
        headers: All of its headers. Text and binary values are bytes, on every broker.
        routing_key: RabbitMQ's routing key.
        properties: From RabbitMQ, the `exchange` and the AMQP properties that are set, such as `type` and
            `user_id`. From Kafka, the `topic`, `partition`, `offset` and `timestamp` in milliseconds. From
            SQS, the `queue`, `MessageId`, system attributes, and a notification's `TopicArn` and `Subject`.
    """

    body: bytes | None
    key: bytes | None = None
    headers: Mapping[Any, Any] = {}
    routing_key: str | bytes | None = None
    properties: Mapping[str, Any] = {}

    @property
    def data(self) -> Any:
        """The body parsed as JSON, or None if there is no body.

        Raises:
            msgspec.DecodeError: The body is not JSON.
        """
        return None if self.body is None else msgspec.json.decode(self.body)


_encode = msgspec.msgpack.Encoder(enc_hook=str).encode


def pack(raw: Raw) -> str:
    return base64.b64encode(_encode((raw.key, raw.headers, raw.routing_key, raw.properties))).decode()


def unpack(packed: str, body: bytes | None) -> Raw:
    key, headers, routing_key, properties = msgspec.msgpack.decode(base64.b64decode(packed))
    return Raw(body=body, key=key, headers=headers, routing_key=routing_key, properties=properties)


def readable_headers(headers: Mapping[str, Any]) -> dict[str, Any]:
    """For operators: the broker's properties, such as the offset, in place of their packed form."""
    shown = {name: value for name, value in headers.items() if name != PROBLEM}
    # The header may be missing or masked, and an imported letter may have anything there.
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        raw = unpack(headers[RAW], None)
        properties = {"routing_key": raw.routing_key, **raw.properties}
        shown[RAW] = ", ".join(f"{name} {value}" for name, value in properties.items() if value is not None)
    return shown


def problem_prefix(body: bytes | None) -> str:
    """A problem holds only for the body that it was found with, so an operator's edit ends it."""
    return f"{hashlib.sha256(body or b'').hexdigest()[:16]} "
