"""The methods with which a bus declares patterns."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, Unpack, cast, overload

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.options import HandlerOptions, WaitingOptions
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.aggregator import Aggregator, Group, GroupRules, KeyedAggregator
from postroad.patterns.composed_message_processor import SplitAggregator
from postroad.patterns.content_based_router import ContentBasedRouter
from postroad.patterns.content_enricher import ContentEnricher, IfMissing
from postroad.patterns.content_filter import ContentFilter
from postroad.patterns.message_filter import MessageFilter
from postroad.patterns.message_translator import MessageTranslator
from postroad.patterns.normalizer import Normalizer, NormalizerSubscription
from postroad.patterns.process_manager import ProcessManager
from postroad.patterns.recipient_list import RecipientList
from postroad.patterns.resequencer import OnGap, Resequencer
from postroad.patterns.scatter_gather import Recipients, ScatterGather
from postroad.patterns.splitter import Splitter
from postroad.patterns.stateful import Selector
from postroad.patterns.wire_tap import WireTap

Class = TypeVar("Class", bound=type)


def _handler_options(options: WaitingOptions) -> HandlerOptions:
    renamed = {"timeout" if name == "run_timeout" else name: value for name, value in options.items()}
    return cast(HandlerOptions, renamed)


class PatternDecorators:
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

    def aggregator(
        self,
        *,
        timeout: Duration,
        by: Selector | None = None,
        size: int | Selector | None = None,
        last: Selector | None = None,
        until: Callable[[Group[Any]], bool] | None = None,
        number: Selector | None = None,
        unique: Selector | None = None,
        splitter: str | None = None,
        **options: Unpack[WaitingOptions],
    ) -> Callable[[Declared], Declared]:
        """Declare an aggregator: collect related messages, and run the function once on each `Group`.

        The function runs when the group is complete, or at the timeout with `group.complete` false. A part
        that arrives after that becomes a `late` dead letter. Without `by`, a group is the parts of one split.
        With `by`, at least one of `size`, `last` and `until` must say when a group is complete.

        `by`, `size`, `last`, `number` and `unique` are selectors: the name of a field, a tuple of names, or a
        function of the message.

        Args:
            timeout: How long a group stays open, counted from when its first part was accepted.
            by: Selects the correlation key that the parts of a group share.
            size: The number of parts in a complete group, or a selector of it. A part may give None if it
                does not know.
            last: Selects a value that is true for the final part. With `number`, the group also waits for all
                earlier parts.
            until: A function of the `Group` so far that is true once it is complete. It limits a group to
                1,000 parts instead of 100,000.
            number: Selects a part's position, counting from 1. Parts are sorted by it, and parts with equal
                numbers are duplicates.
            unique: Like `number`, but for a value of any type.
            splitter: The splitter whose parts to collect, as `"name"` or `"bus/name"`. It is needed only if
                the return annotations do not lead to it, and cannot be combined with `by`.
            **options: See `WaitingOptions`.

        Returns:
            A decorator for a function whose first parameter is annotated as `Group[YourMessage]`.

        Raises:
            DeclarationError: The signature is invalid, or the options are invalid or contradict each other.
        """
        rules = GroupRules(size, last, until, number, unique)

        def build(function: Function) -> Aggregator:
            if by is not None and splitter is None:
                return KeyedAggregator(function, _handler_options(options), timeout, by, rules)
            if by is not None or rules != GroupRules():
                raise DeclarationError(
                    f"{function.name}: group either by a splitter's stamps, which need no other rule, "
                    "or with by= and a rule such as size="
                )
            return SplitAggregator(function, _handler_options(options), timeout, splitter)

        return self._decorator(build)

    def resequencer(
        self,
        *,
        by: Selector,
        number: Selector,
        timeout: Duration,
        first: int = 1,
        max_buffer: int = 10_000,
        on_gap: OnGap = "wait",
        **options: Unpack[WaitingOptions],
    ) -> Callable[[Declared], Declared]:
        """Declare a resequencer: run the function on each key's messages in sequence number order.

        A message that arrives early is parked until those before it have been handled. A duplicate number is
        ignored, or becomes a `conflict` dead letter if its body differs.

        Args:
            by: Selects the key of a sequence: the name of a field, a tuple of names, or a function of the
                message.
            number: Selects the sequence number, in the same way.
            timeout: How long a gap in the sequence may last before `on_gap` applies.
            first: The number that starts each sequence.
            max_buffer: The maximum number of parked messages per key. Further early messages become `unmet`
                dead letters.
            on_gap: `"wait"` reports the gap as one `unmet` dead letter and keeps waiting. `"skip"` goes on
                without the missing numbers, which are `late` if they arrive.
            **options: See `WaitingOptions`.

        Returns:
            A decorator for a function that takes one message.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        given = _handler_options(options)
        return self._decorator(
            lambda call: Resequencer(call, given, by, number, timeout, first, max_buffer, on_gap)
        )

    def scatter_gather(
        self,
        *,
        timeout: Duration,
        recipients: Sequence[str] | Callable[[Any], Iterable[str]] | None = None,
        ask: Callable[[Any], object] | None = None,
        expect: Sequence[str] | None = None,
        first: int | None = None,
        **options: Unpack[WaitingOptions],
    ) -> Callable[[Declared], Declared]:
        """Declare a scatter-gather: send each message to several repliers, and collect their `Answers`.

        The function runs once: when all have answered, when `first` replies have arrived, or at the timeout.
        At least one of `recipients` and `ask` is required.

        Args:
            timeout: How long to wait for answers. A reply after that becomes a `late` dead letter.
            recipients: The channels to send to, or a function of the message that returns them. The limit is
                1,000.
            ask: A function of the message that returns the request to send in its place. Without `recipients`
                it must return an event, which every subscriber may answer.
            expect: The subscribers to wait for, as `"bus/subscription"`, when there are no `recipients`.
                Without it their number is unknown, so only `first` or the timeout ends the wait.
            first: Stop waiting after this many replies, and drop the rest.
            **options: See `WaitingOptions`.

        Returns:
            A decorator for a function that takes the message and then an `Answers[YourReply]`.

        Raises:
            DeclarationError: The signature is invalid, or the options are invalid or contradict each other.
        """
        addressing = Recipients(recipients, ask, expect, first)
        return self._decorator(
            lambda call: ScatterGather(call, _handler_options(options), timeout, addressing), 2
        )

    def process(
        self, *, by: Selector, early: Duration = timedelta(days=1), **options: Unpack[HandlerOptions]
    ) -> Callable[[Class], Class]:
        """Declare a process manager (a saga): a class with one stored instance per key, and `@step` methods.

        An instance's steps run one at a time, in the order that their messages arrived. Its fields are saved
        in the same commit as each step's other effects.

        Args:
            by: Selects the instance's key from a message: the name of a field, a tuple of names, or a
                function. A step can override it.
            early: How long a message that arrives before its instance has started waits for it. After that it
                becomes an `unmet` dead letter.
            **options: See `HandlerOptions`. The default name is that of the class.

        Returns:
            A decorator for a dataclass, `msgspec.Struct` or Pydantic model whose fields all have defaults.

        Raises:
            DeclarationError: No step starts the process, two steps take the same message, a field has no
                default, or an option is invalid.
        """

        def declare(cls: Class) -> Class:
            self.subscribe(ProcessManager(cls, options, by, early))
            return cls

        return declare
