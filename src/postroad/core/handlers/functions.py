"""A user's function, read by its annotations: what it takes, what it is given and what it sends."""

import inspect
import types
import typing
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from postroad.core.errors import DeclarationError
from postroad.core.handlers import callables
from postroad.core.messages.types import MessageType, is_message, message_type

Declared = TypeVar("Declared", bound=Callable[..., Any])  # what a decorator takes, and gives back


class Function:
    """`leading` parameters are passed by the caller. The others are filled by their type."""

    def __init__(self, call: Callable[..., Any], leading: int = 1) -> None:
        if not callable(call):
            raise DeclarationError(f"{call!r} is no function: give a decorator's options by name")
        self.call = call
        layers = callables.layers(call)
        self.name = callables.name_of(layers)
        self._namespace = _closed_over(layers[-1])
        self._globals = getattr(layers[-1], "__globals__", {})
        self._signature = callables.signature(call)
        bound = callables.bound_keywords(layers)
        parameters = [
            parameter
            for parameter in self._signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in bound
        ]
        if len(parameters) < leading:
            raise DeclarationError(f"{self.name} needs a parameter for the message")
        self._leading = parameters[:leading]
        if any(parameter.kind is parameter.KEYWORD_ONLY for parameter in self._leading):
            raise DeclarationError(
                f"{self.name} gets its message by position: put that parameter before `*`, "
                "and before any that a partial binds by name"
            )
        self.injected = {
            parameter.name: self._type_of(parameter)
            for parameter in parameters[leading:]
            if parameter.annotation is not parameter.empty or parameter.default is parameter.empty
        }
        self.optional = {
            parameter.name for parameter in parameters if parameter.default is not parameter.empty
        }
        # Whether any layer is async. If `is_async` is false all the same, a call belongs on a thread,
        # and may return a coroutine for the event loop.
        self.may_await = any(map(callables.is_async, layers))
        # A wrapper cannot run a loop of its own for a resource or an async connection, which both
        # belong to the worker's loop.
        needs_worker_loop = leading == 0 or any(map(_is_async_connection, self.injected.values()))
        self.is_async = self.may_await and (needs_worker_loop or callables.is_surely_async(layers))

    @property
    def takes(self) -> Any:
        """The annotation of the last leading parameter."""
        return self._type_of(self._leading[-1])

    def leading_types(self) -> list[Any]:
        return [self._type_of(parameter) for parameter in self._leading]

    @cached_property
    def returns(self) -> Any:
        """The return annotation, read late, as it may name a class declared further down."""
        annotation = callables.signature(self.call).return_annotation
        return Any if annotation is self._signature.empty else self._resolve(annotation)

    @property
    def sends(self) -> list[MessageType]:
        """The message types that the return annotation names."""
        return [message_type(cls) for cls in dict.fromkeys(_mentioned(self.returns)) if is_message(cls)]

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        if parameter.annotation is parameter.empty:
            raise DeclarationError(
                f"{self.name}: annotate `{parameter.name}`, as parameters are filled by type"
            )
        return self._resolve(parameter.annotation)

    def _resolve(self, annotation: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, self._globals, self._namespace)["it"]
        except NameError as error:
            raise DeclarationError(
                f"{self.name}: {error} in an annotation. Import or define it at the top level of the "
                "module, above the function and outside `if TYPE_CHECKING`"
            ) from None


def _is_async_connection(annotation: Any) -> bool:
    classes = (typing.get_origin(each) or each for each in union_members(annotation))
    return any(inspect.iscoroutinefunction(getattr(cls, "execute", None)) for cls in classes)


def _closed_over(call: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(call).nonlocals)
    except (TypeError, ValueError):
        return {}


def union_members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _mentioned(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, type):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _mentioned(argument)
