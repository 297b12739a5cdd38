"""The application's own resources, such as an HTTP client or settings."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from postroad.core.errors import DeclarationError
from postroad.core.handlers.callables import without_contextmanager
from postroad.core.handlers.functions import Function


class Resource:
    """A function that returns the resource, or yields it and then closes it.

    It is opened once a worker, unless it takes `Context` or `db`: then it is opened for each message.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        call = without_contextmanager(call)
        self.function = Function(call, leading=0)
        self.yields = inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call)
        returns = self.function.returns
        self.type = next(iter(typing.get_args(returns)), Any) if self.yields else returns
        if self.type in (Any, type(None)):
            raise DeclarationError(
                f"{self.function.name}: annotate what it gives, as `-> Client` or `-> Iterator[Client]`, "
                "since handlers ask for a resource by its type"
            )
