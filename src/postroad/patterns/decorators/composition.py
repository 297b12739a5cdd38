"""Patterns over several messages. Where one has a `timeout` of its own, a run's is `run_timeout`."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, Unpack, cast, overload

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.options import CommonOptions, HandlerOptions
from postroad.patterns.aggregator import Aggregator, Group, KeyedAggregator, Rules
from postroad.patterns.composed_message_processor import SplitAggregator
from postroad.patterns.decorators.base import Decorators
from postroad.patterns.process_manager import ProcessManager
from postroad.patterns.resequencer import OnGap, Resequencer
from postroad.patterns.scatter_gather import Audience, ScatterGather
from postroad.patterns.splitter import Splitter
from postroad.patterns.stateful import Selector

Class = TypeVar("Class", bound=type)


class WaitingOptions(CommonOptions, total=False):
    run_timeout: Duration | None


def _handler_options(options: WaitingOptions) -> HandlerOptions:
    renamed = {"timeout" if name == "run_timeout" else name: value for name, value in options.items()}
    return cast(HandlerOptions, renamed)


class CompositionDecorators(Decorators):
    @overload
    def splitter(self, function: Declared, /) -> Declared: ...

    @overload
    def splitter(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def splitter(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Send the parts that the function returns or yields, stamped for an `aggregator` further on."""
        return self._bare_or_called(function, lambda it: Splitter(it, options))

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
        """Run the function once on each `Group`: when it is complete, or `timeout` after its first part.

        Without `by`, a group is the parts of one split. With it, a group is complete at its `size`, at
        its `last` part, or once `until` holds. Parts with one `number` (from 1) or `unique` value
        are repeats.
        """
        rules = Rules(size, last, until, number, unique)

        def build(function: Function) -> Aggregator:
            if by is not None and splitter is None:
                return KeyedAggregator(function, _handler_options(options), timeout, by, rules)
            if by is not None or rules != Rules():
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
        """Run the function on each key's messages in `number` order.

        A gap that lasts for `timeout` becomes a dead letter and is still waited for, or is skipped.
        """
        given = _handler_options(options)
        return self._decorator(
            lambda it: Resequencer(it, given, by, number, timeout, first, max_buffer, on_gap)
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
        """Put each message to several repliers, and run the function once on it and their `Answers`.

        `recipients` get the message, or what `ask` makes of it. With `ask` alone that is an event, and
        `expect` may name its subscribers. The wait ends when all have answered, or the `first` few.
        """
        audience = Audience(recipients, ask, expect, first)
        return self._decorator(lambda it: ScatterGather(it, _handler_options(options), timeout, audience), 2)

    def process(
        self, *, by: Selector, early: Duration = timedelta(days=1), **options: Unpack[HandlerOptions]
    ) -> Callable[[Class], Class]:
        """Keep an instance of the class for each key, and run its `@step` methods on their messages.

        A message that comes before its instance waits for it, for as long as `early`.
        """

        def declare(cls: Class) -> Class:
            self.subscribe(ProcessManager(cls, options, by, early))
            return cls

        return declare
