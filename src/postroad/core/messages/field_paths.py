"""The fields that `key=`, `id=`, `tenant=` and `sensitive=` name. A dotted path leads into nested ones."""

import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, NamedTuple

from postroad.core.errors import DeclarationError
from postroad.core.serialization.codecs import validation_aliases
from postroad.core.serialization.custom import field_names
from postroad.core.serialization.members import declared_fields, is_pydantic


class FieldPath(NamedTuple):
    written: str  # as the body has it, with each step under its name in JSON
    last_names: tuple[str, ...]  # every name that its last step may have, in Python or in a body
    owners: tuple[type | None, ...]  # the class that has each step, where that is known


def resolve(cls: type, option: str, path: Any) -> FieldPath:
    """Check each step against its class. Inside a dict, any name is accepted."""
    owner: Any = cls
    written, last_names, owners = [], tuple[str, ...](), []
    for step in path.split(".") if isinstance(path, str) else [path]:
        names = {step: step} if owner is None and step else field_names(owner or object)
        if step not in names:
            choices = (
                f"choose from {', '.join(names)}"
                if _has_fields(owner) or owner is cls
                else "end the path before it"
            )
            raise DeclarationError(
                f"{getattr(owner, '__name__', cls.__name__)} has no field {step!r} for {option}=: {choices}"
            )
        written.append(names[step])
        owners.append(owner)
        last_names = (step, names[step], *validation_aliases(owner, step))
        owner = _class_of(owner, step) if owner and "." in path else None
    return FieldPath(".".join(written), last_names, tuple(owners))


def _has_fields(cls: Any) -> bool:
    return cls is not None and declared_fields(cls) is not None


def _class_of(owner: Any, field: str) -> type | None:
    """None if the field's own fields cannot be known, as for a dict or a union."""
    annotation = None
    with suppress(NameError):  # The annotation names a class that is defined further down.
        annotation = (
            owner.model_fields[field].annotation
            if is_pydantic(owner)
            else typing.get_type_hints(owner).get(field)
        )
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        members = [each for each in typing.get_args(annotation) if each is not NoneType]
        annotation = members[0] if len(members) == 1 else None
    cls = typing.get_origin(annotation) or annotation
    return (
        cls if isinstance(cls, type) and cls not in (Any, object) and not issubclass(cls, Mapping) else None
    )


def getter(paths: tuple[str, ...]) -> Callable[[object], object]:
    """As `attrgetter`, but a path may lead through a dict, and gives None from where a step is None."""
    if not any("." in path for path in paths):
        return attrgetter(*paths)
    steps = [path.split(".") for path in paths]

    def follow(value: Any, names: list[str]) -> object:
        for name in names:
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        return value

    if len(steps) == 1:
        return lambda message: follow(message, steps[0])
    return lambda message: tuple(follow(message, each) for each in steps)
