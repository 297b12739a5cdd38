"""Masks sensitive fields, using the field names that the store has recorded."""

import base64
from typing import Literal

import msgspec

from postroad.core.messages.sensitive import masked_json, scrubbed
from postroad.core.serialization.content_types import is_json
from postroad.stores.admin.access import AdminReader


class Body(msgspec.Struct):
    """A message body, ready to be shown.

    Attributes:
        text: The body in the given form.
        form: `json` is indented, and `base64` is for a body that is not UTF-8. A body is `hidden` if its
            type has sensitive fields and it is not JSON, since it then cannot be masked. An `erased` body has
            no text.
        size: The stored size in bytes.
        is_masked: Whether its type has sensitive fields.
    """

    text: str
    form: Literal["json", "text", "base64", "hidden", "none", "erased"]
    size: int
    is_masked: bool = False


class Masks:
    def __init__(self, reader: AdminReader) -> None:
        self._messages = reader.messages
        self._names = reader.messages.sensitive_fields()

    def names(self, *types_or_channels: str) -> set[str]:
        return {name for each in types_or_channels for name in self._names.get(each, ())}

    def all_names(self) -> set[str]:
        return self.names(*self._names)

    def error(self, text: str, message: int, type: str, channel: str) -> str:
        """Workers mask errors before storing them, but a handler of `Envelope` may not know the type."""
        if not (names := self.names(type, channel)):
            return text
        stored = self._messages.get(message)
        return scrubbed(text, names, stored.body if stored else None)

    def body(self, content: bytes | None, content_type: str | None, type: str, channel: str) -> Body:
        if content is None:
            return Body("", "none", 0)
        if not (names := self.names(type, channel)):
            return _readable(content, content_type)
        if (json := masked_json(content, names)) is None:
            return Body("", "hidden", len(content), True)
        return Body(msgspec.json.format(json).decode(), "json", len(content), True)


def _readable(content: bytes, content_type: str | None) -> Body:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return Body(base64.b64encode(content).decode(), "base64", len(content))
    try:
        if is_json(content_type):
            return Body(msgspec.json.format(text), "json", len(content))
    except (msgspec.DecodeError, RecursionError):
        pass
    return Body(text, "text", len(content))
