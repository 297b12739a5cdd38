"""Reads the values of columns as Debezium writes them in JSON: dates as numbers, decimals as base64."""

import base64
import hashlib
import typing
from collections import abc
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from postroad.codecs.records import is_record, without_metadata
from postroad.core.handlers.functions import union_members

Reader: TypeAlias = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1)
_ARRAYS = (list, set, frozenset, tuple, abc.Sequence)

# The class and the digits after the point, by the last part of the name that a schema gives a logical type.
_LOGICAL_TYPES: dict[str, tuple[type, int | None]] = {
    "Decimal": (Decimal, None),
    "VariableScaleDecimal": (Decimal, None),
    "Date": (date, None),
    **{
        f"{unit}{name}": (cls, scale)
        for unit, scale in (("", 3), ("Micro", 6), ("Nano", 9))
        for name, cls in (("Time", time), ("Timestamp", datetime), ("Duration", timedelta))
    },
}

# What stands in for a large value that an update left alone. Each type of column has its own form of it.
UNAVAILABLE = "__debezium_unavailable_value"
_UNAVAILABLE_BYTES = base64.b64encode(UNAVAILABLE.encode()).decode()
_PLACEHOLDERS = (
    UNAVAILABLE,
    _UNAVAILABLE_BYTES,
    [UNAVAILABLE],
    [_UNAVAILABLE_BYTES],
    list(UNAVAILABLE.encode()),
    [str(UUID(bytes=hashlib.md5(UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3))],
    {UNAVAILABLE: UNAVAILABLE},
    f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}',
)


def is_placeholder(value: object) -> bool:
    return value in _PLACEHOLDERS


def column_reader(annotation: Any, schema: Mapping[str, Any] | None, scale: int | None) -> Reader:
    """The schema says how a value is written. Without one, the field's annotation and `scale` must."""
    wanted = _sole_type(annotation)
    cls = typing.get_origin(wanted) or wanted
    if cls in _ARRAYS:
        item = next(iter(typing.get_args(wanted)), Any)
        return partial(_array, column_reader(item, schema and schema.get("items", {}), scale))
    if cls in (dict, abc.Mapping) or is_record(cls):
        return _json
    if schema is not None:
        name = schema.get("name", "").rpartition(".")[2]
        cls, scale = _LOGICAL_TYPES.get(name, (bytes if schema.get("type") == "bytes" else object, None))
        if name == "Decimal":
            scale = int(schema["parameters"]["scale"])
    if cls is Decimal:
        return partial(_whole if wanted is int else _decimal, scale)
    if cls in (date, time, datetime, timedelta):
        return partial(_temporal, cls, scale)
    return base64.b64decode if cls is bytes else _unchanged


def written(value: Any) -> Any:
    """A plain value in a form that `column_reader` reads without a schema."""
    if isinstance(value, Decimal):
        sign, digits, exponent = value.as_tuple()
        unscaled = int(Decimal((sign, digits, 0)))
        return {
            "scale": -int(exponent),
            "value": unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True),
        }
    return [written(each) for each in value] if isinstance(value, list | tuple) else value


def _sole_type(annotation: Any) -> Any:
    members = [each for each in union_members(without_metadata(annotation)[0]) if each is not NoneType]
    return without_metadata(members[0])[0] if len(members) == 1 else Any


def _unchanged(value: Any) -> Any:
    return value


def _json(value: Any) -> Any:
    return msgspec.json.decode(value) if isinstance(value, str) else value


def _array(read: Reader, value: Any) -> Any:
    if not isinstance(value, list):
        return _json(value)
    return [None if each is None else read(each) for each in value]


def _decimal(scale: int | None, value: Any) -> Any:
    if isinstance(value, dict):
        scale, value = value["scale"], value["value"]
    if (
        not isinstance(value, str) or "." in value
    ):  # It is no base64, so another decimal.handling.mode is set.
        return value
    unscaled = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
    return Decimal(f"{unscaled}e{-_required(scale)}")


def _whole(scale: int | None, value: Any) -> Any:
    number = _decimal(scale, value)
    return int(number) if isinstance(number, Decimal) and number == number.to_integral_value() else number


def _temporal(cls: type, scale: int | None, value: Any) -> Any:
    if not isinstance(value, int):  # A value with a zone is ISO 8601 text.
        return value
    if cls is date:
        return _EPOCH.date() + timedelta(days=value)
    digits = _required(scale)
    span = timedelta(microseconds=value * 1000 if digits <= 3 else value if digits <= 6 else value // 1000)
    if cls is time and span.days:
        raise OverflowError("a time of day must be less than 24 hours")
    return span if cls is timedelta else (_EPOCH + span).time() if cls is time else _EPOCH + span


def _required(scale: int | None) -> int:
    if scale is None:
        raise ValueError(
            "the record has no schema to give its scale. Turn the converter's schemas on, or give its digits "
            "after the point in Debezium(scales=...)"
        )
    return scale
