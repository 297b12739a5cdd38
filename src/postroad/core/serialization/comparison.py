"""Compares a message with its decoded copy, in values and classes at every depth.

`==` is not enough: it treats True as 1 and 1.0 as 1.00, and a class may exclude fields from it.
"""

import types
import typing
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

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

# For two values of the same one of these classes, `==` is a complete comparison.
_SIMPLE = frozenset({str, int, float, bool, bytes, UUID, type(None)})
# A value may arrive as another class of the same group, or as its base class, if its field declares that.
_CONVERTIBLE = (
    *((*SEQUENCES, *SETS), (int, float, Decimal), (bytes, bytearray, memoryview)),
    *(Mapping, str, UUID, date, time, timedelta),
)
_WRAPPERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)


class Difference(NamedTuple):
    place: Place
    sent: Any
    arrived: Any  # MISSING if the decoded copy has nothing there


def difference(sent: Any, arrived: Any, place: Place = None) -> Difference | None:
    """Find the first member that differs. Converting an equal value to its declared class is allowed."""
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
        # Offset and wall time are compared separately. The zone's name is lost in transit, and `==` is always
        # false across zones during a daylight saving transition.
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
        return False  # bool subclasses int and datetime subclasses date, but converting changes the meaning.
    is_related = any(isinstance(sent, group) and isinstance(arrived, group) for group in _CONVERTIBLE)
    return is_related and is_declared_conversion(type(sent), place)


def origin_of(value: object) -> type:
    """Return a value's class. Pydantic makes `Page[int]` a subclass of `Page`, but treats the two as one."""
    return getattr(type(value), "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _in_fields(sent: Any, arrived: Any, names: Iterable[str], place: Place) -> Difference | None:
    for name in names:
        before, after = getattr(sent, name, MISSING), getattr(arrived, name, MISSING)
        if type(before) is type(after) and type(before) in _SIMPLE and before == after:
            continue
        if found := difference(before, after, (place, sent, name)):
            return found
    extra = getattr(sent, "__pydantic_extra__", None)
    return None if extra is None else _in_mapping(extra, arrived.__pydantic_extra__ or {}, sent, place)


def _in_sequence(sent: Any, arrived: Any, place: Place) -> Difference | None:
    if len(sent) != len(arrived):
        return Difference(place, sent, arrived)
    if _are_simple_and_equal(sent, arrived):
        return None
    for index, (before, after) in enumerate(zip(sent, arrived, strict=True)):
        if found := difference(before, after, (place, sent, index)):
            return found
    return None


def _in_set(sent: Any, arrived: Any, place: Place) -> Difference | None:
    """Compare as sets. One side may be a list, whose items may be duplicated or unhashable."""
    try:
        before, after = dict.fromkeys(sent), dict.fromkeys(arrived)
    except TypeError:
        return Difference(place, sent, arrived)
    if len(sent) != len(arrived):
        return Difference(place, sent, arrived)
    return _in_mapping(before, after, sent, place, ITEM)


def _are_simple_and_equal(sent: Iterable[Any], arrived: Iterable[Any]) -> bool:
    """A fast path without a Python loop, for long lists of numbers or text."""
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
        arrived_key = arrived_keys.get(key, MISSING)
        if arrived_key is MISSING:  # A key such as NaN cannot be looked up by hash.
            arrived_key = next((each for each in arrived if not difference(key, each, key_place)), MISSING)
        found = None if has_same_keys else difference(key, arrived_key, key_place)
        if found := found or difference(value, arrived[arrived_key], (place, owner, (key,))):
            return found
    return None


def _in_attributes(sent: Any, arrived: Any, place: Place) -> Difference | None:
    """Compare the attributes of a class without `__eq__`, which only a custom codec or serializer handles."""
    outer = place
    while outer:
        outer, container, _ = outer
        if container is sent:  # This is a reference cycle, so the object is already being compared.
            return None
    return _in_fields(sent, arrived, sorted({*_attributes(sent), *_attributes(arrived)}), place)


def _attributes(value: object) -> list[str]:
    state: Any = object.__getstate__(value)  # its __dict__, or a pair of that and its slots
    names = [name for part in (state if isinstance(state, tuple) else [state]) for name in part or ()]
    return [name for name in names if not isinstance(getattr(type(value), name, None), cached_property)]


def _is_equal(sent: Any, arrived: Any) -> bool:
    if hasattr(sent, "tolist") and hasattr(arrived, "tolist"):  # An array's `==` returns another array.
        return difference(sent.tolist(), arrived.tolist()) is None
    return bool(sent == arrived or (sent != sent and arrived != arrived))  # NaN is not equal to itself.


def is_declared_conversion(sent: type, place: Place) -> bool:
    """Whether the field's type asks for another class than the one sent, as `list` does for a tuple.

    It does not if the type allows the sent class, as `Any` does.
    """
    if issubclass(sent, Enum) and _model_config(place).get("use_enum_values"):
        return True
    return not any(each is Any or (typing.get_origin(each) or each) is sent for each in _types_at(place))


def _model_config(place: Place) -> Any:
    while place:
        place, container, _ = place
        if is_pydantic(type(container)):
            return container.model_config
    return {}


def _types_at(place: Place) -> list[Any]:
    """Return every type that the annotations allow at a place."""
    if place is None:
        return [Any]
    outer, container, step = place
    cls: type = type(container)
    if declared_fields(cls) is not None:
        generic = next((each for each in _types_at(outer) if typing.get_origin(each) is cls), None)
        return _alternatives(_with_type_arguments(_annotations(cls).get(step, Any), generic))
    inner = [member for each in _types_at(outer) for member in _member_types(each, step)]
    return [each for member in inner for each in _alternatives(member)] or [Any]


def _with_type_arguments(annotation: Any, generic: Any) -> Any:
    """Substitute the type arguments of a generic class, such as `Page[int]`, into a field's annotation."""
    parameters = getattr(typing.get_origin(generic), "__parameters__", ())
    given = dict(zip(parameters, typing.get_args(generic), strict=False))
    if isinstance(annotation, typing.TypeVar):
        return given.get(annotation, Any)
    if typing.get_origin(annotation) and (wanted := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(given.get(each, Any) for each in wanted)]
    return annotation


def _member_types(container: Any, step: object) -> tuple[Any, ...]:
    origin, arguments = typing.get_origin(container) or container, typing.get_args(container)
    if hasattr(origin, "__required_keys__"):  # a TypedDict
        return (_annotations(origin).get(step[0], Any) if isinstance(step, tuple) else str,)
    if not arguments:
        return (Any,) if origin is Any or (hasattr(origin, "__iter__") and origin is not str) else ()
    if origin is tuple and ... not in arguments and isinstance(step, int):
        return arguments[step : step + 1]
    return arguments[-1:] if isinstance(step, tuple) else arguments[:1]


def _alternatives(annotation: Any) -> list[Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _WRAPPERS:
        return _alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [each for argument in arguments for each in _alternatives(argument)]
    if origin is typing.Literal:
        return [type(each) for each in arguments]
    if isinstance(annotation, typing.NewType):
        return _alternatives(annotation.__supertype__)
    if type(origin or annotation).__name__ == "TypeAliasType":
        return _alternatives((origin or annotation).__value__)
    is_open = annotation is object or isinstance(annotation, typing.TypeVar | typing.ForwardRef | str)
    return [Any if is_open else annotation]


@lru_cache(maxsize=4096)
def _annotations(cls: Any) -> dict[Any, Any]:
    if is_pydantic(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        return typing.get_type_hints(cls)
    except (NameError, TypeError):  # With a custom codec, the annotations need not resolve.
        return {}
