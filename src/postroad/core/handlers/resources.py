"""The declaration of a resource, such as an HTTP client or settings, that handlers have injected."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function, without_contextmanager


class Resource:
    """A function that returns the resource, or yields it and then closes it.

    It is opened once per worker, or once per message if the function takes `Context` or `db`.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        call = without_contextmanager(call)
        self.function = Function(call, leading=0, is_provider=True)
        self.yields = inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call)
        returns = self.function.returns
        self.type = next(iter(typing.get_args(returns)), Any) if self.yields else returns
        if self.type in (Any, type(None)):
            raise DeclarationError(
                f"{self.function.name}: annotate what it gives, as `-> Client` or `-> Iterator[Client]`, "
                "since handlers ask for a resource by its type"
            )
