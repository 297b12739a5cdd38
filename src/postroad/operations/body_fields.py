"""Reads the fields that make a key, an id or a tenant from a JSON body, without the message's class."""

from contextlib import suppress
from datetime import datetime, time
from typing import Any, Final
from uuid import UUID

import msgspec

ABSENT: Final = object()

# The types for which JSON has several spellings of one value, by their trait in a schema.
_NORMALISED_TYPES = {"date-time": datetime, "time": time, "uuid": UUID, "number": float}


def value_at(body: Any, field: str) -> Any:
    """The value of a field or a dotted path, or ABSENT. It is None if a step on the way is null."""
    value = body
    for name in [field] if isinstance(body, dict) and field in body else field.split("."):
        if not isinstance(value, dict):
            return None if value is None and value is not body else ABSENT
        value = value.get(name, ABSENT)
    return value


def normalised(value: Any, traits: list[str]) -> Any:
    """Decode a value as its class would, because senders make a key from decoded values."""
    for trait, cls in _NORMALISED_TYPES.items():
        if trait in traits and not (type(value) is int and "integer" in traits):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(value, cls)
    return value
