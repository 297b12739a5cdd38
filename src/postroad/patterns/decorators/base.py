"""What every declaring method needs."""

from collections.abc import Callable
from typing import Any

from postroad.core.handlers.functions import Declared, Function
from postroad.core.subscriptions.subscription import Subscription


class Declarations:
    """The pattern declarations of `Handlers` and `Bus`.

    A pattern's function can take the same parameters as a handler, can be async, and is returned unchanged.
    """

    def subscribe(self, subscription: Subscription) -> None:
        """Add a subscription. `Handlers` implements this."""
        raise NotImplementedError

    def _decorator(
        self, build: Callable[[Function], Subscription], leading: int = 1
    ) -> Callable[[Declared], Declared]:
        """Return a decorator that subscribes what `build` makes of a function, and leaves it unchanged."""

        def declare(call: Declared) -> Declared:
            self.subscribe(build(Function(call, leading)))
            return call

        return declare

    def _bare_or_called(self, function: Any, build: Callable[[Function], Subscription]) -> Any:
        """Support both `@decorator` and `@decorator(...)`."""
        declare: Any = self._decorator(build)
        return declare if function is None else declare(function)
