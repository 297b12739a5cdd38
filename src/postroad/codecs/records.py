"""Dataclasses, Structs and Pydantic models as records: their fields, and conversion to and from dicts."""

import dataclasses
import typing
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.serialization.codecs import first_problem, json_names
from postroad.core.serialization.members import is_pydantic

NO_DEFAULT = object()

_KEPT = (bytes, date, datetime, time, Decimal, UUID)
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)  # Any other may give a new value on each call.


class Field(NamedTuple):
    name: str  # as a body has it
    annotation: Any
    default: Any


def is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, msgspec.Struct) or is_pydantic(cls) or dataclasses.is_dataclass(cls)
    )


def fields_of(cls: Any) -> list[Field]:
    names = json_names(cls)
    if is_pydantic(cls):
        cls.model_rebuild()
        return [
            Field(
                names[name],
                Annotated[(each.annotation, *each.metadata)] if each.metadata else each.annotation,
                NO_DEFAULT if each.is_required() else _default(each),
            )
            for name, each in cls.model_fields.items()
        ]
    hints = typing.get_type_hints(cls, include_extras=True)
    declared: Any = (
        msgspec.structs.fields(cls) if issubclass(cls, msgspec.Struct) else dataclasses.fields(cls)
    )
    return [Field(names[each.name], hints[each.name], _default(each)) for each in declared]


def _default(field: Any) -> Any:
    if callable(field.default_factory):
        return field.default_factory() if field.default_factory in _EMPTY_FACTORIES else NO_DEFAULT
    return (
        NO_DEFAULT
        if field.default is dataclasses.MISSING or field.default is msgspec.NODEFAULT
        else field.default
    )


def without_metadata(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Split an `Annotated`, and look through a `NewType`."""
    metadata: tuple[Any, ...] = ()
    while True:
        if typing.get_origin(annotation) is Annotated:
            annotation, metadata = annotation.__origin__, metadata + annotation.__metadata__
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        else:
            return annotation, metadata


def to_plain(value: object) -> Any:
    """Records become dicts. Sets and dicts are sorted, so that equal messages give equal bytes."""
    return msgspec.to_builtins(value, builtin_types=_KEPT, enc_hook=_dump_model, order="deterministic")


def _dump_model(value: Any) -> Any:
    if not is_pydantic(type(value)):
        raise TypeError(f"a {type(value).__name__} cannot be encoded")
    return value.model_dump(by_alias=True, round_trip=True, warnings=False)


def from_plain(annotation: Any) -> Callable[[Any], Any]:
    """A function that validates a value, and builds the annotation's records from its dicts."""
    if is_pydantic(annotation):
        return partial(_validate_model, annotation)
    return partial(msgspec.convert, type=annotation, dec_hook=_validate_model)


def _validate_model(cls: Any, value: Any) -> Any:
    if not is_pydantic(cls):
        return value  # msgspec raises unless the value is already an instance of the class.
    from pydantic import ValidationError

    try:
        return cls.model_validate(value, strict=False)
    except ValidationError as error:
        raise InvalidMessage(first_problem(error)) from None
