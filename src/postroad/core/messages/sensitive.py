"""Masks the fields that a message type declares `sensitive=`, in bodies and in the text of errors.

A name is matched at any depth and in any letter case, since an invalid body may have it anywhere.
"""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from postroad.core.errors import CodecUnavailable
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.field_paths import getter
from postroad.core.messages.types import MessageType, sensitive_fields, type_named
from postroad.core.serialization.content_types import is_json

MASK = "********"

_MAX_SECRETS = 1000
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_VALUE = rf"b?(?:{_QUOTED})|\[[^\]\n]*\]|\{{[^}}\n]*\}}|[\w.]+\([^)\n]*\)|[^\s,)\]}}]+"
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
_NOT_JSON = (ValueError, ArithmeticError, RecursionError)


def masked_json(json: bytes, names: Collection[str]) -> bytes | None:
    """Mask the named fields. Return None if the body is not JSON, since its fields cannot be located then."""
    try:
        return _encode(masked(_decode(json), names))
    except _NOT_JSON:
        return None


def masked(value: Any, names: Collection[str]) -> Any:
    return _masked(value, _folded(names))


def _folded(names: Collection[str]) -> set[str]:
    return {name.lower() for name in names}


def _masked(value: Any, names: set[str]) -> Any:
    if isinstance(value, dict):
        return {name: MASK if name.lower() in names else _masked(each, names) for name, each in value.items()}
    return [_masked(each, names) for each in value] if isinstance(value, list) else value


def restored_json(edited: bytes, original: bytes | None) -> bytes | None:
    """Replace the masks in an edited body with the original values. Return None if one cannot be found."""
    try:
        return _encode(_restored(_decode(edited), _decode(original or b"")))
    except (LookupError, *_NOT_JSON):
        return None


def _restored(edited: Any, original: Any) -> Any:
    if edited == MASK:
        if original is msgspec.UNSET:
            raise LookupError
        return original
    if isinstance(edited, dict):
        known = original if isinstance(original, dict) else {}
        return {name: _restored(each, known.get(name, msgspec.UNSET)) for name, each in edited.items()}
    if isinstance(edited, list):
        # If items were added or removed, a mask can no longer be matched to its original item.
        is_aligned = isinstance(original, list) and len(original) == len(edited)
        return [
            _restored(each, original[at] if is_aligned else msgspec.UNSET) for at, each in enumerate(edited)
        ]
    return edited


def scrubbed(text: str, names: Collection[str], body: bytes | None = None) -> str:
    """Mask the body's sensitive values in a text, and any value that follows a sensitive field's name."""
    if not names:
        return text
    try:
        secrets = set(islice(_secrets(_decode(body), _folded(names)), _MAX_SECRETS)) if body else set()
    except _NOT_JSON:
        return without_quoted(text)
    spellings = {each for secret in secrets for each in (secret, repr(secret)[1:-1]) if each and each in text}
    for secret in sorted(spellings, key=len, reverse=True):
        is_short = len(secret) < 4  # A short value may occur inside other words, so match it whole.
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)" if is_short else re.escape(secret), MASK, text)
    fields = "|".join(map(re.escape, names))
    return re.sub(rf"""(\b(?:{fields})(?:=|['"]: ?))(?:{_VALUE})""", rf"\1{MASK}", text, flags=re.IGNORECASE)


def mask_for_log(text: str, *deliveries: Delivery | None) -> str:
    """Mask an error or a log line, using the sensitive fields of the types that this process declares."""
    for delivery in deliveries:
        if delivery and (declared := type_named(delivery.type) or type_named(delivery.channel)):
            try:
                text = scrubbed(text, declared.sensitive, _as_json(declared, delivery))
            except CodecUnavailable:
                return f"{MASK} (hidden, as the codec was unavailable to find the sensitive values)"
    return scrubbed(text, {field for _, field in sensitive_fields()})


def _as_json(declared: MessageType, delivery: Delivery) -> bytes | None:
    """The body, or a JSON copy of its sensitive fields if only its codec can find them."""
    if declared.sensitive and not is_json(declared.codec.content_type):
        try:
            message = declared.decode(delivery.body, delivery.version)
            fields = {path.rpartition(".")[2]: getter((path,))(message) for path in declared.sensitive_paths}
            return msgspec.json.encode(fields, enc_hook=lambda value: getattr(value, "__dict__", str(value)))
        except CodecUnavailable:
            raise
        except Exception:
            pass  # If it cannot be decoded, no handler has seen its values either.
    return delivery.body


def _secrets(value: Any, names: set[str], is_within: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _secrets(each, names, is_within or name.lower() in names)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets(each, names, is_within)
    elif is_within and value is not None and not isinstance(value, bool):
        yield str(value)


def without_quoted(text: str) -> str:
    """Mask every quoted string. This is the fallback when the sensitive values are not known."""
    return re.sub(_QUOTED, MASK, text)
