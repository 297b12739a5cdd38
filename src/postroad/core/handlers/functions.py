"""Inspects a user's function: its message type, its injected parameters and the types that it returns.

Decorators, partials and callable objects are unwrapped to find the function that does the work.
"""

import ast
import contextlib
import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

from postroad.core.errors import DeclarationError
from postroad.core.messages.types import MessageType, is_message, message_type

Declared = TypeVar("Declared", bound=Callable[..., Any])  # a function that a decorator returns unchanged


class Function:
    """A user's function. The caller passes the first `leading` parameters, and the rest are injected.

    `is_provider` says that it is a resource or middleware.
    """

    def __init__(self, call: Callable[..., Any], leading: int = 1, is_provider: bool = False) -> None:
        if not callable(call):
            raise DeclarationError(f"{call!r} is no function: give a decorator's options by name")
        self.call = call
        layers = _unwrap(call)
        self.name = _name_of(layers)
        self._namespace = _closed_over(layers[-1])
        self._globals = getattr(layers[-1], "__globals__", {})
        self._signature = _signature_of(call)
        bound = _bound_keywords(layers)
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
        # `may_await` without `is_async` means a sync wrapper around an async function. It is called on a
        # thread, and any coroutine that it returns is then awaited on the event loop.
        self.may_await = any(map(_is_async, layers))
        # Resources and async connections belong to the worker's event loop, so a wrapper around a function
        # that opens or uses them cannot be running a separate loop.
        needs_worker_loop = is_provider or any(map(_is_async_connection, self.injected.values()))
        self.is_async = self.may_await and (needs_worker_loop or _is_always_async(layers))

    @property
    def takes(self) -> Any:
        """The annotation of the last leading parameter."""
        return self._type_of(self._leading[-1])

    def claim_parameters(self, cls: type) -> list[str]:
        """Return the parameters of a type that a pattern fills itself. They are then no longer injected."""
        names = [name for name, wanted in self.injected.items() if wanted is cls]
        self.injected = {name: wanted for name, wanted in self.injected.items() if name not in names}
        return names

    def leading_types(self) -> list[Any]:
        return [self._type_of(parameter) for parameter in self._leading]

    @cached_property
    def returns(self) -> Any:
        """The return annotation. It is resolved lazily, since it may name a class that is defined later."""
        annotation = _signature_of(self.call).return_annotation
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
    """It looks through `type` aliases and `Annotated`, which is how Pydantic writes a discriminated union."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return tuple(member for each in typing.get_args(annotation) for member in union_members(each))
    if origin is typing.Annotated:
        return union_members(annotation.__origin__)
    if type(annotation).__name__ == "TypeAliasType":
        return union_members(annotation.__value__)
    return (annotation,)


def _mentioned(annotation: Any) -> Iterator[Any]:
    for member in union_members(annotation):
        if isinstance(member, type):
            yield member
        for argument in typing.get_args(member):
            yield from _mentioned(argument)


def _unwrap(call: Callable[..., Any]) -> list[Any]:
    """Return the layers that a call passes through, outermost first."""
    found: list[Any] = []
    layer: Any = call
    while layer is not None and not any(layer is each for each in found):
        found.append(layer)
        if inspect.ismethod(layer):
            layer = layer.__func__
        elif hasattr(layer, "__wrapped__"):
            layer = layer.__wrapped__
        elif isinstance(layer, partial):
            layer = layer.func
        else:
            layer = type(layer).__call__ if inspect.isfunction(type(layer).__call__) else None
    return found


def _name_of(layers: list[Any]) -> str:
    named = next(each for each in layers if hasattr(each, "__name__") or not isinstance(each, partial))
    return getattr(named, "__name__", type(named).__name__)


def _bound_keywords(layers: list[Any]) -> set[str]:
    return {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}


def _signature_of(call: Callable[..., Any]) -> inspect.Signature:
    """Return the signature, with any name that is not defined yet left as a forward reference."""
    if isinstance(call, partial):  # After `update_wrapper`, inspect would ignore the bound arguments.
        call = partial(call.func, *call.args, **call.keywords)
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(call, annotation_format=Format.FORWARDREF)
    return inspect.signature(call)


def _is_async(layer: Any) -> bool:
    return inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)


def _is_always_async(layers: list[Any]) -> bool:
    """Whether a call is known to return a coroutine or async generator, and so can run on the event loop.

    A sync wrapper may instead block for the result, as with `asyncio.run`, and then it needs a thread.
    """
    for layer, inner in pairwise(layers):
        if _is_async(layer) or (_is_object(layer) and _is_async(type(layer).__call__)):
            return True
        is_wrapper = hasattr(layer, "__wrapped__") and not inspect.ismethod(layer)
        if is_wrapper and not isinstance(layer, partial) and not _only_delegates(layer, inner):
            return False
    return _is_async(layers[-1])


def _is_object(layer: Any) -> bool:
    return not inspect.isroutine(layer) and not isinstance(layer, partial)


def _only_delegates(wrapper: Any, wrapped: Any) -> bool:
    """Whether every `return` in the wrapper is `return wrapped(...)`. False if its source is unavailable."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__)))
        names = {name for name, each in inspect.getclosurevars(wrapper).nonlocals.items() if each is wrapped}
    except (AttributeError, OSError, SyntaxError, TypeError, ValueError):
        return False
    returned = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    return bool(returned) and all(
        isinstance(each, ast.Call) and isinstance(each.func, ast.Name) and each.func.id in names
        for each in returned
    )


def without_contextmanager(call: Any) -> Any:
    """Strip `@contextmanager` or `@asynccontextmanager` from a function, if it has either."""
    return call.__wrapped__ if getattr(call, "__globals__", None) is vars(contextlib) else call
