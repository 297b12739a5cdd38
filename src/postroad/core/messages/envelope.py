"""A message with its body undecoded."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from postroad.core.serialization.content_types import JSON, is_json

Headers: TypeAlias = Mapping[str, str | int | bool]

HOPS = "postroadhops"  # the header that carries the hop count from one store to another


class Tombstone(msgspec.Struct, frozen=True):
    """A message without a body, which on Kafka marks its key as deleted.

    A handler receives one if its message parameter is annotated as `YourMessage | Tombstone`.

    Attributes:
        channel: The channel that it arrived on.
        key: The deleted key.
    """

    channel: str
    key: str | None


class Envelope(msgspec.Struct, frozen=True, kw_only=True):
    """A message of any type, with its attributes and its undecoded body.

    A handler can take an `Envelope` instead of a typed message, and `send` accepts one. The attributes
    correspond to those of a CloudEvent.

    Its constructor takes keyword arguments only.

    Attributes:
        id: The message's id. Two messages with the same id, source and channel are duplicates.
        channel: The channel that it travels on.
        type: The name of its message type.
        source: Its producer, such as the name of the bus that sent it.
        body: The encoded payload. None means that there is no body, which differs from an empty one.
        content_type: The media type of the body, or None if it is unknown.
        key: The ordering key. Messages with equal keys are handled in order.
        version: The version of the body's schema, counting from 1.
        correlation_id: The id of the conversation. It is None for a message that starts one.
        causation_id: The id of the message whose handler sent this one.
        headers: Any other attributes, including a CloudEvent's `subject`, `dataschema`, `time` and
            extensions.
        expires_at: The time after which the message is dead-lettered instead of being handled.
        accepted_at: When the store accepted it, by the store's clock. It is None until then.
        tenant: Whom the message is for. With None, `send` takes it from the type's `tenant=` field, or else
            from the message being handled.
        priority: From -100 to 100, where higher goes first. With None, `send` takes the type's priority. It
            is never None in a handler.
    """

    id: str
    channel: str
    type: str
    source: str
    body: bytes | None
    content_type: str | None = JSON
    key: str | None = None
    version: int = 1
    correlation_id: str | None = None
    causation_id: str | None = None
    headers: Headers = {}
    expires_at: datetime | None = None
    accepted_at: datetime | None = None
    tenant: str | None = None
    priority: int | None = None

    @property
    def data(self) -> Any:
        """The parsed body if the content type is JSON, and otherwise `body` unchanged.

        Raises:
            msgspec.DecodeError: The content type is JSON, but the body is not.
        """
        if self.body is not None and is_json(self.content_type):
            return msgspec.json.decode(self.body)
        return self.body
