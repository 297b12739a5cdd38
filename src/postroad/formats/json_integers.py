"""Rewrites a JSON number such as 3.0 as 3 where a class has an `int`. pandas writes whole numbers so."""

import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal

import msgspec

from postroad.formats.fields import choices_of, fields_of, is_model

_FLOAT = re.compile(rb"-?\d{1,100}(?:\.\d{1,100})?(?:[eE][+-]?\d{1,2})?").fullmatch
_LARGEST_EXACT_FLOAT = 2**53
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def with_integers(json: bytes, types: Iterable[Any]) -> bytes:
    """`types` are those that the value may have. Every other number keeps its text."""
    choices = [choice for each in types for choice in choices_of(each)]
    if not choices or Any in choices:
        return json
    if json.startswith(b"{"):
        members = _members(json).items()
        return msgspec.json.encode({key: _rewritten(value, choices, key) for key, value in members})
    if json.startswith(b"["):
        items = enumerate(_items(json))
        return msgspec.json.encode([_rewritten(item, choices, index) for index, item in items])
    if _FLOAT(json) and any(map(_is_integer, choices)) and float not in choices and Decimal not in choices:
        number = Decimal(json.decode())
        # A large number with an exponent, such as 1.2345678901234568e+22, has already lost its last digits.
        if number == int(number) and (abs(number) <= _LARGEST_EXACT_FLOAT or b"e" not in json.lower()):
            return b"%d" % int(number)
    return json


def _rewritten(value: msgspec.Raw, parents: list[Any], key: str | int) -> msgspec.Raw:
    types = (each for parent in parents for each in _types_at(parent, key))
    return msgspec.Raw(with_integers(bytes(value), types))


def _types_at(parent: Any, key: str | int) -> Iterator[Any]:
    """The types that `parent` allows for the member with this name, or the item with this index."""
    origin, arguments = typing.get_origin(parent) or parent, typing.get_args(parent)
    if not isinstance(origin, type):
        return
    if is_model(origin):
        for index, field in enumerate(fields_of(origin)):
            if key == index or key in field.aliases:
                yield from field.choices
    elif typing.is_typeddict(origin) or hasattr(origin, "_fields"):
        hints = enumerate(typing.get_type_hints(origin).items())
        yield from (hint for index, (name, hint) in hints if key in (index, name))
    elif issubclass(origin, Mapping):
        yield from arguments[1:] if isinstance(key, str) else ()
    elif isinstance(key, int):
        yield from arguments[key : key + 1] if origin is tuple and ... not in arguments else arguments[:1]


def _is_integer(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Literal:
        return any(type(each) is int for each in typing.get_args(annotation))
    return isinstance(annotation, type) and issubclass(annotation, int) and annotation is not bool
