"""Patterns that put one message in another's place."""

from collections.abc import Callable
from typing import Any, Unpack, overload

from postroad.core.handlers.functions import Declared
from postroad.core.handlers.options import HandlerOptions
from postroad.patterns.content_enricher import ContentEnricher, IfMissing
from postroad.patterns.content_filter import ContentFilter
from postroad.patterns.decorators.base import Decorators
from postroad.patterns.message_translator import MessageTranslator
from postroad.patterns.normalizer import Normalizer


class TransformationDecorators(Decorators):
    @overload
    def translator(self, function: Declared, /) -> Declared: ...

    @overload
    def translator(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def translator(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Replace each message with the one returned, which keeps its headers, return address and expiry."""
        return self._bare_or_called(function, lambda it: MessageTranslator(it, options))

    def enricher(
        self, *, if_missing: IfMissing, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]:
        """A translator that returns None when its lookup has nothing.

        `if_missing` is then "reject", "pass" (on to `to` as it is, with the header `unenriched`), or a
        function of the message that returns a `Wait`.
        """
        return self._decorator(lambda it: ContentEnricher(it, options, if_missing))

    def content_filter(self, source: type, /, *, keep: type, **options: Unpack[HandlerOptions]) -> None:
        """Replace each `source` with a `keep`, made of its fields by name. Headers are left behind."""
        self.subscribe(ContentFilter(source, keep, options))

    def normalizer(self, canonical: type, /, **options: Unpack[HandlerOptions]) -> Normalizer:
        """Turn whatever arrives `on` a channel into one type. Add each form with its `translator`."""
        normalizer = Normalizer(canonical, options)
        self.subscribe(normalizer)
        return normalizer
