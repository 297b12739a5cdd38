"""Compares bodies by what they say, not by how it is written."""

from decimal import Decimal

import msgspec

_EXACT_NUMBERS = msgspec.json.Decoder(float_hook=Decimal)


def same_content(first: bytes | None, second: bytes | None) -> bool:
    """Whether two bodies say the same, whatever their JSON's spacing or order of members."""
    if first == second or first is None or second is None:
        return first == second
    try:
        return _canonical(first) == _canonical(second)
    except (ValueError, ArithmeticError, RecursionError):
        return False


def canonical_bytes(body: bytes) -> bytes:
    """What to hash, for bodies to be compared whatever their JSON's spacing or order of members."""
    try:
        return msgspec.json.encode(_EXACT_NUMBERS.decode(body), order="sorted")
    except (ValueError, ArithmeticError, RecursionError):
        return body


def _canonical(body: bytes) -> object:
    return _typed(_EXACT_NUMBERS.decode(body))


def _typed(value: object) -> object:
    # Python holds that True == 1; JSON does not.
    if isinstance(value, dict):
        return {name: _typed(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return (value,) if isinstance(value, bool) else value
