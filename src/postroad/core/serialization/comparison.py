"""Compares a message with its decoded copy, in values and classes at every depth.

`==` cannot do it: it takes True for 1 and 1.0 for 1.00, and a class may leave fields out of it.
"""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from postroad.core.serialization.conversions import is_declared_conversion
from postroad.core.serialization.members import (
    ITEM,
    KEY,
    MISSING,
    SEQUENCES,
    SETS,
    Place,
    declared_fields,
    is_pydantic,
)

# For two values of one of these classes, `==` says all.
_SIMPLE = frozenset({str, int, float, bool, bytes, UUID, type(None)})
# A value may take another class of its own group, or the base of its class, if its field declares that.
_CONVERTIBLE = (
    *((*SEQUENCES, *SETS), (int, float, Decimal), (bytes, bytearray, memoryview)),
    *(Mapping, str, UUID, date, time, timedelta),
)


class Difference(NamedTuple):
    place: Place
    sent: Any
    arrived: Any  # MISSING if nothing is in its place


def difference(sent: Any, arrived: Any, place: Place = None) -> Difference | None:
    """The first member that differs. It is no difference that an equal value takes its declared class."""
    if sent is arrived:
        return None
    cls: type = type(sent)
    if cls is not type(arrived) and not _is_convertible(sent, arrived, place):
        return Difference(place, sent, arrived)
    if (names := declared_fields(cls)) is not None and (cls is type(arrived) or is_pydantic(cls)):
        return _in_fields(sent, arrived, names, place)
    if isinstance(sent, Decimal) and isinstance(arrived, Decimal):
        is_same = str(sent) == str(arrived)
    elif isinstance(sent, datetime | time):
        # The zone's name is lost, and `==` denies that two zones agree during a change of the clocks.
        is_same = sent.utcoffset() == arrived.utcoffset() and (sent.tzinfo is None) == (
            arrived.tzinfo is None
        )
        is_same = is_same and sent.replace(tzinfo=None) == arrived.replace(tzinfo=None)
    elif isinstance(sent, SETS) or isinstance(arrived, SETS):
        return _in_set(sent, arrived, place)
    elif isinstance(sent, SEQUENCES):
        return _in_sequence(sent, arrived, place)
    elif isinstance(sent, Mapping):
        return _in_mapping(sent, arrived, sent, place)
    elif cls.__eq__ is object.__eq__ and not isinstance(sent, Enum | type):  # type: ignore[comparison-overlap]
        return _in_attributes(sent, arrived, place)
    else:
        is_same = _is_equal(sent, arrived)
    return None if is_same else Difference(place, sent, arrived)


def _is_convertible(sent: Any, arrived: Any, place: Place) -> bool:
    if origin_of(sent) is origin_of(arrived):
        return True
    if any(isinstance(sent, cls) != isinstance(arrived, cls) for cls in (bool, datetime)):
        return False  # True is an int and a datetime is a date, but they mean something else
    is_related = any(isinstance(sent, group) and isinstance(arrived, group) for group in _CONVERTIBLE)
    return is_related and is_declared_conversion(type(sent), place)


def origin_of(value: object) -> type:
    """A value's class. Pydantic makes `Page[int]` a subclass of `Page`, and treats the two as one."""
    return getattr(type(value), "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _in_fields(sent: Any, arrived: Any, names: Iterable[str], place: Place) -> Difference | None:
    for name in names:
        mine, theirs = getattr(sent, name, MISSING), getattr(arrived, name, MISSING)
        if type(mine) is type(theirs) and type(mine) in _SIMPLE and mine == theirs:
            continue
        if found := difference(mine, theirs, (place, sent, name)):
            return found
    extra = getattr(sent, "__pydantic_extra__", None)
    return None if extra is None else _in_mapping(extra, arrived.__pydantic_extra__ or {}, sent, place)


def _in_sequence(sent: Any, arrived: Any, place: Place) -> Difference | None:
    if len(sent) != len(arrived):
        return Difference(place, sent, arrived)
    if _are_simple_and_equal(sent, arrived):
        return None
    for index, (mine, theirs) in enumerate(zip(sent, arrived, strict=True)):
        if found := difference(mine, theirs, (place, sent, index)):
            return found
    return None


def _in_set(sent: Any, arrived: Any, place: Place) -> Difference | None:
    """One of the two may be a list, whose items may repeat or have no hash."""
    try:
        mine, theirs = dict.fromkeys(sent), dict.fromkeys(arrived)
    except TypeError:
        return Difference(place, sent, arrived)
    if len(sent) != len(arrived):
        return Difference(place, sent, arrived)
    return _in_mapping(mine, theirs, sent, place, ITEM)


def _are_simple_and_equal(sent: Iterable[Any], arrived: Iterable[Any]) -> bool:
    """A shortcut with no Python loop, for long lists of numbers or text."""
    classes = [*map(type, sent)]
    return _SIMPLE.issuperset(classes) and classes == [*map(type, arrived)] and [*sent] == [*arrived]


def _in_mapping(
    sent: Mapping[Any, Any], arrived: Mapping[Any, Any], owner: Any, place: Place, step: object = KEY
) -> Difference | None:
    if len(sent) != len(arrived):
        return Difference(place, sent, arrived)
    has_same_keys = _are_simple_and_equal(sent, arrived)
    if has_same_keys and _are_simple_and_equal(sent.values(), arrived.values()):
        return None
    arrived_keys, key_place = {key: key for key in arrived}, (place, owner, step)
    for key, value in sent.items():
        twin = arrived_keys.get(key, MISSING)
        if twin is MISSING:  # a key such as NaN is not found by its hash
            twin = next((each for each in arrived if not difference(key, each, key_place)), MISSING)
        found = None if has_same_keys else difference(key, twin, key_place)
        if found := found or difference(value, arrived[twin], (place, owner, (key,))):
            return found
    return None


def _in_attributes(sent: Any, arrived: Any, place: Place) -> Difference | None:
    """For a class with no `==` of its own, which only a custom codec or serializer can carry."""
    outer = place
    while outer:
        outer, container, _ = outer
        if container is sent:  # it refers back to an object that is being compared
            return None
    return _in_fields(sent, arrived, sorted({*_attributes(sent), *_attributes(arrived)}), place)


def _attributes(value: object) -> list[str]:
    state: Any = object.__getstate__(value)  # its __dict__, or a pair of that and its slots
    names = [name for part in (state if isinstance(state, tuple) else [state]) for name in part or ()]
    return [name for name in names if not isinstance(getattr(type(value), name, None), cached_property)]


def _is_equal(sent: Any, arrived: Any) -> bool:
    if hasattr(sent, "tolist") and hasattr(arrived, "tolist"):  # an array's `==` gives another array
        return difference(sent.tolist(), arrived.tolist()) is None
    return bool(sent == arrived or (sent != sent and arrived != arrived))  # NaN differs even from itself
