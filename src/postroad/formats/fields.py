"""The fields of a message class, for formats whose values are all text."""

import dataclasses
import types
import typing
import unicodedata
from collections.abc import Iterable, Sequence, Set
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.messages.types import MessageType, is_message, message_type
from postroad.core.serialization.aliases import accepted_paths

_MAX_NAME = 500  # No field has a longer name, and normalizing one may take quadratic time.


class Field(NamedTuple):
    name: str
    key: str  # The key that JSON is read with.
    type: Any  # Without Optional, Annotated and NewType.
    required: bool
    nullable: bool
    written_key: str = ""  # The key that JSON is written with.
    aliases: tuple[str, ...] = ()  # Every name that its column or element may have.
    choices: tuple[Any, ...] = ()  # Every type that it allows.


@lru_cache(maxsize=1024)
def _undeclared(model: type) -> MessageType:
    return MessageType(model, "document", model.__name__, None, None, 1)


def type_of(model: Any) -> MessageType:
    """The class's message type. An undeclared class gets one too, since a row is often part of a message."""
    return message_type(model) if is_message(model) else _undeclared(model)


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and (
        dataclasses.is_dataclass(annotation)
        or issubclass(annotation, msgspec.Struct)
        or hasattr(annotation, "model_fields")
    )


@cache
def fields_of(model: Any) -> tuple[Field, ...]:
    written = type_of(model).json_names  # Raises if the class is not a model.
    declared: list[tuple[str, list[str], Any, bool]]
    if issubclass(model, msgspec.Struct):
        declared = [(f.name, [f.encode_name], f.type, f.required) for f in msgspec.structs.fields(model)]
    elif dataclasses.is_dataclass(model):
        hints = typing.get_type_hints(model)
        declared = [
            (f.name, [f.name], hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
            for f in dataclasses.fields(model)
        ]
    else:
        declared = [
            (name, _read_names(model, name, written[name]), f.annotation, f.is_required())
            for name, f in model.model_fields.items()
        ]
    return tuple(
        Field(
            name,
            keys[0],
            unwrap(annotation),
            required,
            types.NoneType in choices_of(annotation),
            written[name],
            (name, written[name], *keys),
            tuple(choices_of(annotation)),
        )
        for name, keys, annotation, required in declared
    )


def _read_names(model: Any, name: str, written: str) -> list[str]:
    """The names that a Pydantic model accepts for a field. The written name is first if accepted."""
    paths = accepted_paths(name, model.model_fields[name].validation_alias, model.model_config)
    names = [str(path[0]) for path in paths if len(path) == 1]
    return sorted(names, key=lambda each: each != written) or [written]


def unwrap(annotation: Any) -> Any:
    """The one type that an annotation allows besides None, or Any if there are several."""
    choices = [each for each in choices_of(annotation) if each not in (types.NoneType, msgspec.UnsetType)]
    if set(choices) == {int, float}:
        return float
    return choices[0] if len(choices) == 1 else Any


def choices_of(annotation: Any) -> list[Any]:
    """The members of a union, without Annotated, NewType and aliases."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return choices_of(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [choice for argument in arguments for choice in choices_of(argument)]
    if isinstance(annotation, typing.NewType):
        return choices_of(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        return choices_of(annotation.__value__)
    return [annotation]


@cache
def item_type(annotation: Any) -> Any:
    """The item type of a list-like type, or None for any other type."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (list, set, frozenset, Sequence, Set) or (origin is tuple and arguments[1:] == (...,)):
        return unwrap(arguments[0]) if arguments else Any
    return None


def check_columns(model: type, columns: Iterable[str]) -> None:
    names = [field.name for field in fields_of(model)]
    for name in columns:
        if name not in names:
            raise DeclarationError(
                f"the `columns` setting names {name!r}, which {model.__name__} lacks: "
                f"its keys are field names ({', '.join(names)})"
            )


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Drop case, spaces and punctuation, so that `Order ID` matches `order_id`."""
    if len(name) > _MAX_NAME:
        return name
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return "".join(filter(str.isalnum, folded)) or folded


@cache
def names_currency(model: type) -> bool:
    """Whether its records state their own currency, which may then differ from one to the next."""
    return any("currency" in (name := fold(field.name)) or name == "ccy" for field in fields_of(model))
