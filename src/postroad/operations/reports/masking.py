"""Masks sensitive fields by what the store knows of them."""

import base64
from typing import Literal

import msgspec

from postroad.core.messages.envelope import is_json
from postroad.core.messages.sensitive import masked_json, scrubbed
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


class Body(msgspec.Struct):
    text: str
    # `hidden` has sensitive fields and is not JSON, so none of it can be shown.
    form: Literal["json", "text", "base64", "hidden", "none"]
    size: int
    is_masked: bool = False


class Masks:
    def __init__(self, sql: Session) -> None:
        self._sql = sql
        self._names: dict[str, set[str]] = {}
        for name, field in sql(QUERIES.sensitive):
            self._names.setdefault(name, set()).add(field)

    def names(self, *types_or_channels: str) -> set[str]:
        return {name for each in types_or_channels for name in self._names.get(each, ())}

    def all_names(self) -> set[str]:
        return self.names(*self._names)

    def error(self, text: str, message: int, type: str, channel: str) -> str:
        """Workers mask what they record, but one that takes an `Envelope` may not know the type."""
        if not (names := self.names(type, channel)):
            return text
        rows = self._sql(QUERIES.body, seq=message)
        return scrubbed(text, names, rows[0][0] if rows else None)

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
