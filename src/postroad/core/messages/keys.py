"""Converts keys and business ids to text. The SQL function `postroad.send` must produce the same text."""

from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum
from typing import cast

import msgspec

from postroad.core.limits import plain_text


def key_text(value: object) -> str | None:
    """Convert a field's value, or a tuple of values, to text. None means that there is no key."""
    if type(value) is str:
        return value or '""'
    if type(value) is int:
        return str(value)
    if value is None:
        return None
    if isinstance(value, tuple):
        if len(value) == 1:
            return key_text(value[0])
        return "/".join((key_text(part) or "").replace("\\", "\\\\").replace("/", "\\/") for part in value)
    if isinstance(value, datetime) and value.tzinfo:
        with suppress(OverflowError):  # The conversion can overflow in the year 1 or 9999.
            value = value.astimezone(UTC)  # The same instant must give the same key in any zone.
    if issubclass(type(value), str) and not isinstance(value, Enum):
        return key_text(plain_text(cast(str, value)))
    plain = msgspec.to_builtins(value)
    return key_text(str(plain)) if isinstance(plain, str) else msgspec.json.encode(plain).decode()
