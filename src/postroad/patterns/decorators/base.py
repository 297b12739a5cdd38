"""Turns a pattern's constructor into a decorator that leaves the function as it is."""

from collections.abc import Callable
from typing import Any

from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.subscription import Subscription


class Decorators:
    def subscribe(self, subscription: Subscription) -> None:
        raise NotImplementedError

    def _decorator(
        self, build: Callable[[Function], Subscription], leading: int = 1
    ) -> Callable[[Declared], Declared]:
        def declare(call: Declared) -> Declared:
            self.subscribe(build(Function(call, leading)))
            return call

        return declare

    def _bare_or_called(self, function: Any, build: Callable[[Function], Subscription]) -> Any:
        declare: Any = self._decorator(build)
        return declare if function is None else declare(function)
