"""Whether a value arrives in another class because its field's type asks for that class."""

import types
import typing
from enum import Enum
from functools import lru_cache
from typing import Any

from postroad.core.serialization.members import Place, declared_fields, is_pydantic

_WRAPPERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)


def is_declared_conversion(sent: type, place: Place) -> bool:
    """True for a tuple in a `list` field. False where the type allows the sent class, as `Any` does."""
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
    """Every type that the annotations allow at a place."""
    if place is None:
        return [Any]
    outer, container, step = place
    cls: type = type(container)
    if declared_fields(cls) is not None:
        generic = next((each for each in _types_at(outer) if typing.get_origin(each) is cls), None)
        return _alternatives(_filled_in(_annotations(cls).get(step, Any), generic))
    inner = [member for each in _types_at(outer) for member in _member_types(each, step)]
    return [each for member in inner for each in _alternatives(member)] or [Any]


def _filled_in(annotation: Any, generic: Any) -> Any:
    """A field's annotation with the type arguments of its class, such as those of `Page[int]`."""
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
    except (NameError, TypeError):  # a class with a codec of its own needs no annotations that resolve
        return {}
