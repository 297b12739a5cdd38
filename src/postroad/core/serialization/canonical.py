"""Compares JSON bodies by content, ignoring whitespace and the order of members."""

from decimal import Decimal

import msgspec

_EXACT_NUMBERS = msgspec.json.Decoder(float_hook=Decimal)


def same_content(first: bytes | None, second: bytes | None) -> bool:
    """Whether two bodies are the same JSON value. Other bodies are compared byte for byte."""
    if first == second or first is None or second is None:
        return first == second
    try:
        return _canonical(first) == _canonical(second)
    except (ValueError, ArithmeticError, RecursionError):
        return False


def canonical_bytes(body: bytes) -> bytes:
    """Return a canonical form of the body, for hashing."""
    try:
        return msgspec.json.encode(_EXACT_NUMBERS.decode(body), order="sorted")
    except (ValueError, ArithmeticError, RecursionError):
        return body


def _canonical(body: bytes) -> object:
    return _typed(_EXACT_NUMBERS.decode(body))


def _typed(value: object) -> object:
    # Booleans are wrapped because True == 1 in Python, whereas JSON tells them apart.
    if isinstance(value, dict):
        return {name: _typed(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return (value,) if isinstance(value, bool) else value
