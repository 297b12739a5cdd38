"""The members of a message at any depth: fields, items and keys, and the path to each."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

# Placeholder steps for a dict's key and a set's item, which are user data that an error must not quote.
KEY, ITEM = object(), object()
MISSING = object()

# Where a value is: the place of its container, that container, and the step from there.
# A step is a field's name, an index, KEY, ITEM, or a tuple that holds the key of a dict's value.
Place: TypeAlias = "tuple[Place, Any, object] | None"

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)


def is_pydantic(cls: object) -> bool:
    return hasattr(cls, "model_validate_json")


@lru_cache(maxsize=4096)
def declared_fields(cls: Any) -> tuple[str, ...] | None:
    """Return the names of a class's fields, or None if it is not a kind of class that declares fields."""
    if issubclass(cls, msgspec.Struct):
        return tuple(cls.__struct_fields__)
    if is_pydantic(cls):
        return (*cls.model_fields, *cls.__private_attributes__)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def members(value: Any) -> Iterator[tuple[object, Any]]:
    """Yield a value's direct members, each with the step that leads to it."""
    cls: type = type(value)
    if (names := declared_fields(cls)) is not None:
        yield from ((name, getattr(value, name)) for name in names if hasattr(value, name))
        extra = getattr(value, "__pydantic_extra__", None) or {}
        yield from (((key,), each) for key, each in extra.items())
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield KEY, key
            yield (key,), each
    elif isinstance(value, SEQUENCES):
        yield from enumerate(value)
    elif isinstance(value, SETS):
        yield from ((ITEM, each) for each in value)


def walk(message: object) -> Iterator[tuple[Any, Place]]:
    """Yield the message and all of its members, depth first. A reference cycle is followed only once."""
    pending: list[tuple[Any, Place]] = [(message, None)]
    entered: dict[int, object] = {}
    while pending:
        value, place = pending.pop()
        yield value, place
        if id(value) not in entered:
            entered[id(value)] = value
            pending += reversed([(each, (place, value, step)) for step, each in members(value)])


def path_of(place: Place) -> str:
    """Format a place as a path, such as `$.lines[2].price`."""
    steps = []
    while place:
        place, _, step = place
        steps.append(f".{step}" if isinstance(step, str) else f"[{step}]" if type(step) is int else "[...]")
    return "$" + "".join(reversed(steps))
