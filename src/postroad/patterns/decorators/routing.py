"""Patterns that leave the message unchanged."""

from collections.abc import Callable
from typing import Any, Unpack, overload

from postroad.core.handlers.functions import Declared
from postroad.core.handlers.options import HandlerOptions
from postroad.patterns.content_based_router import ContentBasedRouter
from postroad.patterns.decorators.base import Decorators
from postroad.patterns.message_filter import MessageFilter
from postroad.patterns.recipient_list import RecipientList
from postroad.patterns.wire_tap import WireTap


class RoutingDecorators(Decorators):
    @overload
    def router(self, function: Declared, /) -> Declared: ...

    @overload
    def router(
        self, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]: ...

    def router(
        self, function: Any = None, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Any:
        """Pass each message to the channel that the function returns. None is `default`, or a dead letter."""
        return self._bare_or_called(function, lambda it: ContentBasedRouter(it, options, default))

    @overload
    def recipient_list(self, function: Declared, /) -> Declared: ...

    @overload
    def recipient_list(
        self, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]: ...

    def recipient_list(
        self, function: Any = None, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Any:
        """Pass a copy to each channel that the function returns or yields. None at all is as for `router`."""
        return self._bare_or_called(function, lambda it: RecipientList(it, options, default))

    def filter(
        self, *, otherwise: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]:
        """Pass the messages that the function approves to `to`. The rest go to `otherwise`, or no further."""
        return self._decorator(lambda it: MessageFilter(it, options, otherwise))

    @overload
    def wire_tap(self, function: Declared, /) -> Declared: ...

    @overload
    def wire_tap(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def wire_tap(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Give the function a copy of each message, commands too. Whatever it does, the original goes on."""
        return self._bare_or_called(function, lambda it: WireTap(it, options))
