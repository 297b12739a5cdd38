"""Derives an Avro schema from a class's annotations."""

import re
import typing
from collections import abc
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal
from uuid import UUID

import msgspec

from postroad.codecs.records import NO_DEFAULT, Field, fields_of, is_record, without_metadata
from postroad.core.errors import DeclarationError

_SIMPLE: dict[Any, Any] = {
    NoneType: "null",
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    timedelta: "string",
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    datetime: {"type": "long", "logicalType": "timestamp-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}
_NAIVE_DATETIME = {"type": "long", "logicalType": "local-timestamp-micros"}
_ARRAYS = (list, set, frozenset, abc.Sequence)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Digits:
    """The size of a decimal in a schema that `Avro` derives, as in `Annotated[Decimal, Digits(12, 2)]`.

    Attributes:
        precision: The most digits that a value has in all.
        scale: The digits after the point. A value must have exactly these, so `quantize` it.
    """

    precision: int
    scale: int


def avro_schema(cls: type, name: str) -> Any:
    return _Deriver(cls, name).schema(cls, cls.__name__)


class _Deriver:
    def __init__(self, root: type, name: str) -> None:
        self._root, self._root_name = root, name
        self._named: dict[str, type] = {}  # Avro defines a name once, and refers to it from then on.

    def schema(self, annotation: Any, where: str) -> Any:
        annotation, metadata = without_metadata(annotation)
        if typing.get_origin(annotation) in (typing.Union, UnionType):
            # Pydantic moves the metadata of an optional field to the outside of the union.
            return [
                self._single(*without_metadata(each), where, metadata) for each in typing.get_args(annotation)
            ]
        return self._single(annotation, metadata, where)

    def _single(self, annotation: Any, own: tuple[Any, ...], where: str, outer: tuple[Any, ...] = ()) -> Any:
        origin, arguments, metadata = typing.get_origin(annotation), typing.get_args(annotation), own + outer
        if annotation is datetime and any(getattr(each, "tz", None) is False for each in metadata):
            return _NAIVE_DATETIME
        if annotation is Decimal:
            for each in metadata:
                if isinstance(each, Digits):
                    return {"type": "bytes", "logicalType": "decimal", **vars(each)}
            raise _underivable(where, "needs a size, as in Annotated[Decimal, Digits(12, 2)]")
        if annotation in _SIMPLE:
            return _SIMPLE[annotation]
        if origin is Literal:
            return self._of_values(arguments, where)
        if (origin in _ARRAYS and arguments) or (origin is tuple and arguments[1:] == (...,)):
            return {"type": "array", "items": self.schema(arguments[0], where)}
        if origin in (dict, abc.Mapping) and arguments[:1] == (str,):
            return {"type": "map", "values": self.schema(arguments[1], where)}
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            symbols = [each.value for each in annotation]
            if not all(isinstance(each, str) and _NAME.fullmatch(each) for each in symbols):
                return self._of_values(symbols, where)
            return self._reference(annotation, where) or self._definition(annotation, "enum", symbols=symbols)
        if is_record(annotation):
            return self._reference(annotation, where) or self._definition(
                annotation, "record", fields=self._fields(annotation)
            )
        raise _underivable(
            where, f"is a {getattr(annotation, '__name__', annotation)}, which has no Avro type"
        )

    def _of_values(self, values: abc.Iterable[object], where: str) -> Any:
        schemas = [self.schema(cls, where) for cls in dict.fromkeys(map(type, values))]
        return schemas[0] if len(schemas) == 1 else schemas

    def _reference(self, cls: type, where: str) -> str | None:
        """The name of a class that is defined already. Otherwise the caller must define it."""
        if (earlier := self._named.get(cls.__name__)) not in (None, cls):
            raise _underivable(where, f"has a second class named {cls.__name__}")
        self._named[cls.__name__] = cls
        return self._name(cls) if earlier else None

    def _definition(self, cls: type, kind: str, **members: Any) -> dict[str, Any]:
        return {"type": kind, "name": self._name(cls), **members}

    def _name(self, cls: type) -> str:
        return self._root_name if cls is self._root else cls.__name__

    def _fields(self, cls: Any) -> list[dict[str, Any]]:
        fields = fields_of(cls)
        if issubclass(cls, msgspec.Struct) and (config := cls.__struct_config__).tag_field:
            fields.insert(0, Field(config.tag_field, type(config.tag), NO_DEFAULT))
        return [self._field(each, f"{cls.__name__}.{each.name}") for each in fields]

    def _field(self, field: Field, where: str) -> dict[str, Any]:
        if not _NAME.fullmatch(field.name):
            raise _underivable(where, "is not a name that Avro allows")
        schema, default = self.schema(field.annotation, where), field.default
        if isinstance(default, Enum):
            default = default.value
        elif isinstance(default, list | set | frozenset | tuple) and not default:
            default = []
        if not (isinstance(default, NoneType | bool | int | float | str) or default in ([], {})):
            return {"name": field.name, "type": schema}
        if isinstance(schema, list):  # A default belongs to the first member of a union.
            first = "null" if default is None else _SIMPLE.get(type(default))
            schema = sorted(schema, key=lambda each: (each != first, each == "null"))
        return {"name": field.name, "type": schema, "default": default}


def _underivable(where: str, why: str) -> DeclarationError:
    return DeclarationError(f"{where} {why}: change it, or give Avro a schema=")
