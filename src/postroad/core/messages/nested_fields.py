"""Finds the sensitive fields of a class, and of every class that its annotations lead to."""

import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from postroad.core.errors import DeclarationError
from postroad.core.messages.field_paths import resolve
from postroad.core.serialization.members import declared_fields, is_pydantic
from postroad.core.serialization.schemas import json_schema

SensitivePaths: TypeAlias = Callable[[type], tuple[str, ...]]  # those that a class declares or inherits


def names_to_mask(cls: type, paths_of: SensitivePaths) -> frozenset[str]:
    """Every name under which a body of this class may have a sensitive value.

    A field that only contains a sensitive one is masked whole if that cannot be found by its name, or if
    there is no schema that tells a reader where to expect it.
    """
    names: set[str] = set()
    for owner in classes_in(cls):
        for path in paths_of(owner):
            names |= _spellings(owner, path)
        on_paths = {path.partition(".")[0] for path in paths_of(owner) if "." in path}
        for field, annotation in _annotations(owner).items():
            inner = list(classes_in(annotation))
            if field not in on_paths and not any(map(paths_of, inner)):
                continue
            has_unnamed = any(
                _is_positional(each) and (field in on_paths or _may_hold_sensitive(each, paths_of))
                for each in inner
            )
            if has_unnamed or json_schema(cls) is None:
                names |= _spellings(owner, field)
    return frozenset(names | {rename(name) for rename in _alias_generators(cls) for name in names})


def is_fully_defined(cls: type) -> bool:
    """Whether every name that its annotations lead to exists by now."""
    try:
        for each in classes_in(cls):
            if not is_pydantic(each):
                typing.get_type_hints(each)
            elif not getattr(each, "__pydantic_complete__", False):
                return False
    except (NameError, TypeError):
        return False
    return True


def _alias_generators(cls: type) -> Iterator[Callable[[str], str]]:
    """A Pydantic model's generator also renames the fields of the plain classes inside it."""
    for each in filter(is_pydantic, classes_in(cls)):
        generator = getattr(each, "model_config", {}).get("alias_generator")
        parts = (getattr(generator, name, None) for name in ("alias", "serialization_alias"))
        yield from filter(callable, [generator, *parts])


def _spellings(owner: Any, path: str) -> set[str]:
    names = {path.rpartition(".")[2]}
    with suppress(DeclarationError):  # The class is not one that could be a message by itself.
        names.update(resolve(owner, "sensitive", path).last_names)
    if field := getattr(owner, "__pydantic_fields__", {}).get(path):  # as a Pydantic dataclass has them
        names.update(filter(None, [field.alias, field.serialization_alias]))
    return names


def _is_positional(cls: Any) -> bool:
    """Whether JSON has its fields without their names."""
    is_array = getattr(getattr(cls, "__struct_config__", None), "array_like", False)
    is_named_tuple = issubclass(cls, tuple) and declared_fields(cls) is not None
    return is_array or is_named_tuple or getattr(cls, "__pydantic_root_model__", False)


def _is_generic(annotation: Any) -> bool:
    return bool(getattr(annotation, "__parameters__", None))


def _may_hold_sensitive(cls: type, paths_of: SensitivePaths) -> bool:
    return _is_generic(cls) or any(map(paths_of, classes_in(cls)))


def classes_in(annotation: Any) -> Iterator[type]:
    """The classes that an annotation mentions, and those that their fields mention."""
    pending, seen = [annotation], dict[int, object]()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen[id(each)] = each
        if origin := typing.get_origin(each):
            pending += [origin, *typing.get_args(each)]
        elif isinstance(each, type):
            yield each
            pending += _annotations(each).values()
        elif isinstance(each, tuple):
            pending += each
        else:  # a `type` statement, a NewType, or the bound of a TypeVar
            pending += [getattr(each, name, None) for name in ("__value__", "__supertype__", "__bound__")]


def _annotations(cls: Any) -> dict[str, Any]:
    """By field. A field of a generic base class may hold any of that base's arguments."""
    if is_pydantic(cls):
        cls.model_rebuild(raise_errors=False)
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        hints = typing.get_type_hints(cls)
    except (NameError, TypeError):  # A name is defined further down, or only for type checkers.
        hints = {
            name: hint
            for base in reversed(cls.__mro__)
            for name, hint in vars(base).get("__annotations__", {}).items()
        }
    arguments = [
        typing.get_args(each) for base in cls.__mro__ for each in vars(base).get("__orig_bases__", ())
    ]
    return {
        name: (hint, *arguments) if isinstance(hint, typing.TypeVar) or _is_generic(hint) else hint
        for name, hint in hints.items()
        if typing.get_origin(hint) is not typing.ClassVar
    }
