"""Masks the fields that a message type declares `sensitive=`, in bodies and in an application's log lines.

A name is matched at any depth, in any letter case and with or without `_` and `-`, since an invalid body may
have it anywhere.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from postroad.core.errors import CodecUnavailable
from postroad.core.messages.body_shape import Shape
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import BLOBS
from postroad.core.messages.raw import PROBLEM, RAW
from postroad.core.messages.types import MessageType, all_sensitive_names, type_named
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.members import walk
from postroad.core.serialization.schemas import Schema

MASK = "********"
NOT_JSON = (ValueError, ArithmeticError, RecursionError)

_MAX_SECRETS = 1000
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_VALUE = rf"b?(?:{_QUOTED})|\[[^\]\n]*\]|\{{[^}}\n]*\}}|[\w.]+\([^)\n]*\)|[^\s,)\]}}]+"

# These keep every digit of a number.
decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
encode_json = msgspec.json.Encoder(decimal_format="number").encode


class FieldNames:
    """The names of sensitive fields, to be asked with `in`."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(map(_folded, names))
        fields = "|".join(map(re.escape, sorted(self._names)))
        self._embedded = re.compile(rf"""(?<![a-z])(?:{fields})(?:\\*["']\s*:|=)""")

    def __contains__(self, name: str) -> bool:
        return _folded(name) in self._names

    def are_in_text(self, text: str) -> bool:
        """Whether a text has one of the fields encoded in it, as JSON or as a `repr`."""
        return bool(self._names and self._embedded.search(_folded(text)))


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def masked_json(json: bytes, names: Collection[str], schemas: Sequence[Schema] = ()) -> bytes | None:
    """Mask the named fields. Return None if the body must be hidden whole, as they cannot be located.

    `schemas` are those that services have recorded for the body's type.
    """
    fields = FieldNames(names)
    shapes = [shape for schema in schemas if (shape := Shape(schema, fields.__contains__)).has_sensitive]
    try:
        if not isinstance(body := decode_json(json), dict):
            return None
        is_located = any(each.fits(body) for each in shapes) if shapes else _has_any(body, fields)
        return encode_json(_masked(body, fields)) if is_located else None
    except NOT_JSON:
        return None


def _has_any(value: Any, fields: FieldNames) -> bool:
    if isinstance(value, dict):
        return any(name in fields or _has_any(each, fields) for name, each in value.items())
    return isinstance(value, list) and any(_has_any(each, fields) for each in value)


def masked(value: Any, names: Collection[str]) -> Any:
    """Mask headers or a pattern's state. Postroad's own headers may quote the message, so they are masked."""
    return _masked(value, FieldNames([*names, BLOBS, PROBLEM, RAW] if names else ()))


def _masked(value: Any, fields: FieldNames) -> Any:
    if isinstance(value, dict):
        return {name: MASK if name in fields else _masked(each, fields) for name, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, fields) for each in value]
    return MASK if isinstance(value, str) and fields.are_in_text(value) else value


def scrubbed(text: str, names: Collection[str], body: bytes | None = None) -> str:
    """Mask the body's sensitive values in a text, and any value that follows a sensitive field's name.

    This misses a value that was cut or reformatted, so errors are hidden instead: see `hidden_errors`.
    """
    if not names:
        return text
    try:
        secrets = set(islice(_secrets(decode_json(body), FieldNames(names)), _MAX_SECRETS)) if body else set()
    except NOT_JSON:
        return without_quoted(text)
    spellings = {each for secret in secrets for each in (secret, repr(secret)[1:-1]) if each and each in text}
    for secret in sorted(spellings, key=len, reverse=True):
        is_short = len(secret) < 4  # A short value may occur inside other words, so match it whole.
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)" if is_short else re.escape(secret), MASK, text)
    fields = "|".join(map(re.escape, sorted(names)))
    return re.sub(rf"""(\b(?:{fields})(?:=|['"]: ?))(?:{_VALUE})""", rf"\1{MASK}", text, flags=re.IGNORECASE)


def mask_for_log(text: str, *deliveries: Delivery | None) -> str:
    """Mask a log line, using the sensitive fields of the types that this process declares."""
    for delivery in deliveries:
        if delivery and (declared := type_named(delivery.type) or type_named(delivery.channel)):
            try:
                text = scrubbed(text, declared.sensitive, _as_json(declared, delivery))
            except CodecUnavailable:
                return f"{MASK} (hidden, as the codec was unavailable to find the sensitive values)"
    return scrubbed(text, all_sensitive_names())


def _as_json(declared: MessageType, delivery: Delivery) -> bytes | None:
    """The body, or a JSON copy of its sensitive fields if only its codec can find them."""
    if declared.sensitive and not is_json(declared.codec.content_type):
        try:
            message = declared.decode(delivery.body, delivery.version)
            fields = [
                {name: each.get(name) if isinstance(each, dict) else getattr(each, name, None)}
                for each, _ in walk(message)
                if not isinstance(each, str | bytes | int | float)
                for name in declared.sensitive
            ]
            return msgspec.json.encode(fields, enc_hook=lambda value: getattr(value, "__dict__", str(value)))
        except CodecUnavailable:
            raise
        except Exception:
            pass  # If it cannot be decoded, no handler has seen its values either.
    return delivery.body


def _secrets(value: Any, fields: FieldNames, is_within: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _secrets(each, fields, is_within or name in fields)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets(each, fields, is_within)
    elif is_within and value is not None and not isinstance(value, bool):
        yield str(value)


def without_quoted(text: str) -> str:
    """Mask every quoted string. This is the fallback when the sensitive values are not known."""
    return re.sub(_QUOTED, MASK, text)
