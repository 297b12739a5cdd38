"""The declaration of a user's middleware."""

import inspect
from collections.abc import Callable
from typing import Any

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function, without_contextmanager

YIELD_ONCE = "middleware must yield exactly once, where the handler is to run"


class UserMiddleware:
    """A generator function, sync or async, that runs around a handler."""

    def __init__(self, call: Callable[..., Any]) -> None:
        call = without_contextmanager(call)
        self.function = Function(call, leading=0, is_provider=True)
        layers = (call, inspect.unwrap(call), type(call).__call__)
        if not any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers):
            raise DeclarationError(f"{self.function.name} has no `yield`, and {YIELD_ONCE}")
