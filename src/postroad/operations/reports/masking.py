"""Masks sensitive fields and hides errors, using the field names that the store has recorded."""

import base64
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import msgspec

from postroad.core.messages.alerts import DEAD_CHANNEL
from postroad.core.messages.hidden_errors import Sealed, safe_text
from postroad.core.messages.replies import FAULT
from postroad.core.messages.sensitive import NOT_JSON, decode_json, encode_json, masked_json
from postroad.core.messages.types import declared_types
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.schemas import Schema
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.dead_letters import StoredLetter

# The messages that carry another message's error, each with the field that names its type or channel.
_ERROR_CARRIERS = {FAULT: "request_type", DEAD_CHANNEL: "channel"}


class Body(msgspec.Struct):
    """A message body, ready to be shown.

    Attributes:
        text: The body in the given form.
        form: `json` is indented, and `base64` is for a body that is not UTF-8. A body is `hidden` if its
            type has sensitive fields and it is not JSON of the expected shape, since it then cannot be
            masked. An `erased` body has no text.
        size: The stored size in bytes.
        is_masked: Whether its type has sensitive fields.
    """

    text: str
    form: Literal["json", "text", "base64", "hidden", "none", "erased"]
    size: int
    is_masked: bool = False


class Masks:
    def __init__(self, reader: AdminReader) -> None:
        self._reader = reader
        self._names = reader.messages.sensitive_fields()

    def add_declared_types(self) -> None:
        """For what this process's code sends, since that code may never have been registered."""
        for each in declared_types():
            if each.sensitive:
                self._names.setdefault(each.name, set()).update(each.sensitive)
                self._schemas.setdefault(each.name, []).extend(filter(None, [each.schema]))

    def names(self, *types_or_channels: str) -> set[str]:
        return {name for each in types_or_channels for name in self._names.get(each, ())}

    def all_names(self) -> set[str]:
        return self.names(*self._names)

    def error(self, text: str, type: str, channel: str) -> str:
        """What may be shown of a stored error or traceback.

        Workers hide errors before storing them, but older ones did not, and one may not know the type.
        """
        if sealed := Sealed.decode(text):
            return sealed.shown
        return safe_text(text, names) if (names := self.names(type, channel)) else text

    def letters(self, letters: Iterable[StoredLetter]) -> list[StoredLetter]:
        """The letters with their errors as shown, so that no filter or group can be used to guess a value."""
        letters = list(letters)
        if not (self._names and letters):
            return letters
        messages = self._reader.messages.summaries([each.message for each in letters])
        names = {each.number: found for each in messages if (found := self.names(each.type, each.channel))}
        return [
            msgspec.structs.replace(each, error=safe_text(each.error, names[each.message]))
            if each.message in names
            else each
            for each in letters
        ]

    def content(self, content: bytes, type: str, channel: str) -> bytes | None:
        """A body's bytes as they may be shown, or None if it is hidden whole."""
        if names := self.names(type, channel):
            schemas = [*self._schemas.get(type, ()), *self._schemas.get(channel, ())]
            return masked_json(content, names, schemas)
        if self._names and type in _ERROR_CARRIERS:
            return self._with_safe_error(content, _ERROR_CARRIERS[type])
        return content

    def body(self, content: bytes | None, content_type: str | None, type: str, channel: str) -> Body:
        if content is None:
            return Body("", "none", 0)
        if (shown := self.content(content, type, channel)) is None:
            return Body("", "hidden", len(content), True)
        if shown is content:
            return readable(content, content_type)
        return Body(msgspec.json.format(shown).decode(), "json", len(content), True)

    @cached_property
    def _schemas(self) -> dict[str, list[Schema]]:
        """Those of the sensitive types, by type name and by the name of each channel that carries one."""
        subscriptions, schemas = self._reader.subscriptions, dict[str, list[Schema]]()
        for contract in subscriptions.contracts().values():
            for name, message in contract.messages.items():
                if message.schema and name in self._names:
                    schemas.setdefault(name, []).append(message.schema)
        for channel in subscriptions.channels():
            if channel.type in schemas:
                schemas.setdefault(channel.name, schemas[channel.type])
        return schemas

    def _with_safe_error(self, content: bytes, about: str) -> bytes:
        try:
            fields = decode_json(content)
            names, error = self.names(fields[about]), fields["error"]
            safe = safe_text(error, names) if names else error
        except (LookupError, TypeError, *NOT_JSON):
            return content
        return content if safe == error else encode_json(fields | {"error": safe})


def readable(content: bytes, content_type: str | None) -> Body:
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
