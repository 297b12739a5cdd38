"""A message with its body undecoded."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

Headers: TypeAlias = Mapping[str, str | int | bool]

JSON = "application/json"
HOPS = "postroadhops"  # the header that carries a chain's length from one store to another


def is_json(content_type: str | None) -> bool:
    """Whether a body of this content type is JSON. With none stated, it is not known to be."""
    media_type = (content_type or "").partition(";")[0].strip().lower()
    return media_type.endswith(("/json", "+json"))


class Tombstone(msgspec.Struct, frozen=True):
    """A message with no body at all: on Kafka, word that its key is deleted. Take it as `T | Tombstone`."""

    channel: str
    key: str | None


class Envelope(msgspec.Struct, frozen=True, kw_only=True):
    """Any message as it travels: its attributes, and its body as bytes.

    The attributes are those of a CloudEvent. `subject`, `dataschema`, the sender's own `time`
    and any extensions are in `headers`. A `body` of None is no body at all, unlike an empty one.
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
    accepted_at: datetime | None = None  # by the store's clock; None until it is stored

    @property
    def data(self) -> Any:
        """The body parsed, if it is JSON, and otherwise as it is."""
        if self.body is not None and is_json(self.content_type):
            return msgspec.json.decode(self.body)
        return self.body
