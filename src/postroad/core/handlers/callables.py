"""Looks through decorators, partials and callable objects to the function that does the work."""

import ast
import contextlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any


def layers(call: Callable[..., Any]) -> list[Any]:
    """What a call passes through, from the outside in."""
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


def name_of(layers: list[Any]) -> str:
    named = next(each for each in layers if hasattr(each, "__name__") or not isinstance(each, partial))
    return getattr(named, "__name__", type(named).__name__)


def bound_keywords(layers: list[Any]) -> set[str]:
    return {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}


def signature(call: Callable[..., Any]) -> inspect.Signature:
    """A name that is not defined yet stays in it as a forward reference."""
    if isinstance(call, partial):  # after `update_wrapper`, inspect would overlook what it binds
        call = partial(call.func, *call.args, **call.keywords)
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(call, annotation_format=Format.FORWARDREF)
    return inspect.signature(call)


def is_async(layer: Any) -> bool:
    return inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)


def is_surely_async(layers: list[Any]) -> bool:
    """Whether a call is known to give a coroutine or an async generator, and so may run on the event loop.

    A sync wrapper may instead wait for the result, as with `asyncio.run`, which needs a thread.
    """
    for layer, inner in pairwise(layers):
        if is_async(layer) or (_is_object(layer) and is_async(type(layer).__call__)):
            return True
        is_wrapper = hasattr(layer, "__wrapped__") and not inspect.ismethod(layer)
        if is_wrapper and not isinstance(layer, partial) and not _only_passes_on(layer, inner):
            return False
    return is_async(layers[-1])


def _is_object(layer: Any) -> bool:
    return not inspect.isroutine(layer) and not isinstance(layer, partial)


def _only_passes_on(wrapper: Any, wrapped: Any) -> bool:
    """Whether each `return` in a wrapper's source is `return wrapped(...)`. Without a source, it is not."""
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
    """The generator function under `@contextmanager` or `@asynccontextmanager`, or else the same callable."""
    return call.__wrapped__ if getattr(call, "__globals__", None) is vars(contextlib) else call
