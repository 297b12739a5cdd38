"""Stores a schedule's cursor so that it comes back with the same classes, which JSON alone would lose."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from postroad.core.errors import InvalidMessage

_SCALARS: dict[str, type] = {
    cls.__name__: cls for cls in (str, int, float, bool, bytes, datetime, date, Decimal, UUID)
}
_CONTAINERS: dict[str, type] = {cls.__name__: cls for cls in (list, tuple, dict)}


def tagged(value: object) -> Any:
    """Pair each value with the name of its class."""
    if value is None:
        return None
    for name, cls in _CONTAINERS.items():
        if isinstance(value, cls):
            members: Any = value.items() if isinstance(value, dict) else value
            return name, [tagged(each) for each in members]
    # The most specific class comes first in the method resolution order, as `datetime` does before `date`.
    for cls in type(value).__mro__:
        if _SCALARS.get(cls.__name__) is cls:
            return cls.__name__, UUID(str(value)) if cls is UUID else value
    raise InvalidMessage(
        f"a cursor cannot hold a {type(value).__name__}: use text, numbers, times and UUIDs, "
        "or lists, tuples and dicts of them"
    )


def untagged(stored: Any) -> Any:
    if stored is None:
        return None
    name, value = stored
    if name in _CONTAINERS:
        return _CONTAINERS[name](map(untagged, value))
    return msgspec.convert(value, _SCALARS[name])
