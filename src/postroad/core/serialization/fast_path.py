"""Recognises messages that always survive JSON unchanged, so that a send can skip the round-trip check.

Their class is "plain": it runs no code when decoded, and its fields have no constraints and are scalars,
other plain classes, or lists, dicts and optionals of those.
"""

import inspect
import keyword
import types
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Flag
from math import isfinite
from typing import Any
from uuid import UUID

import msgspec
from msgspec import inspect as info

_SCALARS: list[tuple[info.Type, type]] = [
    (info.StrType(), str),
    (info.IntType(), int),
    (info.BoolType(), bool),
    (info.BytesType(), bytes),
    (info.DecimalType(), Decimal),
    (info.UUIDType(), UUID),
    (info.DateType(), date),
]
_MAX_DEPTH = 8


class _NotPlain(Exception):
    pass


def plain_check(cls: type) -> Callable[[Any], bool] | None:
    """Build a predicate that a message's values have exactly their declared classes, or None if not plain.

    The predicate is compiled as one expression, since a loop over the fields costs more than decoding.
    """
    constants: dict[str, Any] = {"isfinite": isfinite, "datetime": datetime, "UTC": UTC}
    try:
        condition = _condition(info.type_info(cls), "message", constants, 0)
    except _NotPlain:
        return None
    check: Callable[[Any], bool] = eval(f"lambda message: {condition}", constants)
    return check


def _condition(declared: info.Type, value: str, constants: dict[str, Any], depth: int) -> str:
    """Generate Python source that is true if the expression `value` is a plain value of the declared type."""

    def constant(given: object) -> str:
        name = f"constant{len(constants)}"
        constants[name] = given
        return name

    def inner(member: info.Type, expression: str) -> str:
        return _condition(member, expression, constants, depth + 1)

    if depth > _MAX_DEPTH:  # This also stops at recursive classes.
        raise _NotPlain
    item = f"item{depth}"
    for scalar, cls in _SCALARS:
        if declared == scalar:
            return f"type({value}) is {constant(cls)}"
    match declared:
        case info.FloatType() if declared == info.FloatType():
            return f"type({value}) is float and isfinite({value})"
        case info.DateTimeType(tz=None):
            return f"type({value}) is datetime and ({value}.tzinfo is None or {value}.tzinfo is UTC)"
        case info.EnumType(cls=cls) if not issubclass(cls, Flag):
            return f"type({value}) is {constant(cls)} and {value}._name_ in {constant({*cls.__members__})}"
        case info.LiteralType(values=values):
            return f"type({value}) is str and {value} in {constant({*values})}"
        case info.UnionType(types=(member, info.NoneType()) | (info.NoneType(), member)):
            return f"({value} is None or {inner(member, value)})"
        case info.ListType(item_type=member, min_length=None, max_length=None):
            return f"type({value}) is list and all({inner(member, item)} for {item} in {value})"
        case info.DictType(key_type=key, value_type=member, min_length=None, max_length=None) if (
            key == info.StrType()
        ):
            entry = f"type(key) is str and {inner(member, item)}"
            return f"type({value}) is dict and all({entry} for key, {item} in {value}.items())"
        case info.DataclassType(cls=cls, fields=fields) | info.StructType(cls=cls, fields=fields) if (
            _decodes_without_code(cls, [field.name for field in fields])
        ):
            each_field = (inner(field.type, f"{value}.{field.name}") for field in fields)
            return " and ".join([f"type({value}) is {constant(cls)}", *each_field])
    raise _NotPlain


def _decodes_without_code(cls: Any, names: list[str]) -> bool:
    """Whether decoding does no more than set each field to what the body says."""
    if not isinstance(cls, type) or hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_attrs__"):
        return False
    if issubclass(cls, msgspec.Struct):
        if cls.__struct_config__.omit_defaults:
            return False
    elif not all(field.init for field in cls.__dataclass_fields__.values()):  # type: ignore[attr-defined]
        return False
    return all(
        name.isidentifier() and not keyword.iskeyword(name) and not _is_property(cls, name) for name in names
    )


def _is_property(cls: type, name: str) -> bool:
    attribute = inspect.getattr_static(cls, name, None)
    return hasattr(attribute, "__set__") and not isinstance(attribute, types.MemberDescriptorType)
