"""Declares the patterns that route and transform messages."""

from collections.abc import Callable
from typing import Any, Unpack, overload

from postroad.core.handlers.functions import Declared
from postroad.core.handlers.options import HandlerOptions
from postroad.patterns.content_based_router import ContentBasedRouter
from postroad.patterns.content_enricher import ContentEnricher, IfMissing
from postroad.patterns.content_filter import ContentFilter
from postroad.patterns.decorators.base import Declarations
from postroad.patterns.message_filter import MessageFilter
from postroad.patterns.message_translator import MessageTranslator
from postroad.patterns.normalizer import Normalizer, NormalizerSubscription
from postroad.patterns.recipient_list import RecipientList
from postroad.patterns.splitter import Splitter
from postroad.patterns.wire_tap import WireTap


class StatelessPatterns(Declarations):
    """The routing and transformation patterns of `Handlers` and `Bus`."""

    @overload
    def router(self, function: Declared, /) -> Declared: ...

    @overload
    def router(
        self, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]: ...

    def router(
        self, function: Any = None, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Any:
        """Declare a content-based router: forward each message to the channel that the function returns.

        The forwarded message keeps its id, key, tenant, priority, body, headers and expiry.

        Args:
            function: Takes the message, and returns a channel name, an `Enum` member whose value is one, or
                None. Omit it when giving options.
            default: The channel to use when the function returns None. Without it, such a message becomes a
                dead letter.
            **options: See `HandlerOptions`. `to` is not allowed.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._bare_or_called(function, lambda call: ContentBasedRouter(call, options, default))

    @overload
    def recipient_list(self, function: Declared, /) -> Declared: ...

    @overload
    def recipient_list(
        self, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]: ...

    def recipient_list(
        self, function: Any = None, /, *, default: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Any:
        """Declare a recipient list: forward a copy of each message to every channel that the function names.

        Args:
            function: Takes the message, and returns or yields channel names. A channel that is named twice
                gets one copy. Omit it when giving options.
            default: The channel to use when the function names none. Without it, such a message becomes a
                dead letter.
            **options: See `HandlerOptions`. `to` is not allowed.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._bare_or_called(function, lambda call: RecipientList(call, options, default))

    def filter(
        self, *, otherwise: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]:
        """Declare a message filter: forward to `to` the messages for which the function returns True.

        If the function returns None the message becomes a dead letter, so that a forgotten `return` loses
        nothing.

        Args:
            otherwise: The channel for the messages that do not pass. Without it they are dropped.
            **options: See `HandlerOptions`. `to` is required.

        Returns:
            A decorator for a function that takes the message and returns a bool.

        Raises:
            DeclarationError: `to` is missing, or the signature or an option is invalid.
        """
        return self._decorator(lambda call: MessageFilter(call, options, otherwise))

    @overload
    def wire_tap(self, function: Declared, /) -> Declared: ...

    @overload
    def wire_tap(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def wire_tap(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Declare a wire tap: give the function a copy of each message on a channel, including commands.

        The tap has its own queue, retries and dead letters, so it never affects the original. It does not
        count as a command's handler, and never replies to a request.

        Args:
            function: Takes the message or an `Envelope`. Omit it when giving options.
            **options: See `HandlerOptions`. `max_pending` is not allowed.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._bare_or_called(function, lambda call: WireTap(call, options))

    @overload
    def translator(self, function: Declared, /) -> Declared: ...

    @overload
    def translator(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def translator(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Declare a message translator: replace each message with the one that the function returns.

        The new message keeps the headers, return address and expiry of the original, and its key too unless
        the new type declares one.

        Args:
            function: Takes the message and returns exactly one message. Any other result makes a dead letter.
                Omit it when giving options.
            **options: See `HandlerOptions`.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._bare_or_called(function, lambda call: MessageTranslator(call, options))

    def enricher(
        self, *, if_missing: IfMissing, **options: Unpack[HandlerOptions]
    ) -> Callable[[Declared], Declared]:
        """Declare a content enricher: a translator whose function returns None if its lookup finds nothing.

        Args:
            if_missing: What happens then. `"reject"` makes the message a dead letter. `"pass"` forwards it
                unchanged to `to`, with the header `unenriched`. A function takes the message and returns a
                `Wait`, which parks the message until the missing data has been handled.
            **options: See `HandlerOptions`. `to` is required with `"pass"`.

        Returns:
            A decorator for a function that takes the message and returns the enriched message or None.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._decorator(lambda call: ContentEnricher(call, options, if_missing))

    def content_filter(self, source: type, /, *, keep: type, **options: Unpack[HandlerOptions]) -> None:
        """Declare a content filter: replace each message with one that has only some of its fields.

        Fields are copied by name, at any depth. Headers are dropped, except for the return address.

        Args:
            source: The message class to consume.
            keep: The message class to send, which has the fields to keep.
            **options: See `HandlerOptions`. The default name is `to_` and the name of the class `keep`.

        Raises:
            DeclarationError: A class is not a message, `source` is a subclass of `keep`, or an option is
                invalid.
        """
        self.subscribe(ContentFilter(source, keep, options))

    def normalizer(self, canonical: type, /, **options: Unpack[HandlerOptions]) -> Normalizer:
        """Declare a normalizer: translate the different formats on a channel into one canonical type.

        Args:
            canonical: The message class that every format becomes.
            **options: See `HandlerOptions`. `on` is required, and `where` is given the `Envelope`. The
                default name is `normalize_` and the name of the class.

        Returns:
            The normalizer. Add a function for each format with `Normalizer.translator`.

        Raises:
            DeclarationError: `canonical` is not a message class, `on` is missing, or an option is invalid.
        """
        subscription = NormalizerSubscription(canonical, options)
        self.subscribe(subscription)
        return Normalizer(subscription)

    @overload
    def splitter(self, function: Declared, /) -> Declared: ...

    @overload
    def splitter(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def splitter(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Declare a splitter: send each part that the function returns or yields as its own message.

        Every part is stamped with its group, its position and the group's size, and the messages that it
        causes inherit the stamp. An `aggregator` without `by` uses the stamps to collect the results.

        Args:
            function: Takes the message, and returns or yields up to 100,000 parts. Omit it when giving
                options.
            **options: See `HandlerOptions`.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        return self._bare_or_called(function, lambda call: Splitter(call, options))
