"""Declares the patterns that keep state."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, Unpack, cast
from zoneinfo import ZoneInfo

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.options import HandlerOptions, WaitingOptions
from postroad.core.timetable import Missed, Timetable
from postroad.patterns.aggregator import Aggregator, Group, GroupRules, KeyedAggregator
from postroad.patterns.composed_message_processor import SplitAggregator
from postroad.patterns.decorators.base import Declarations
from postroad.patterns.instances import IfNoInstance, OnLate
from postroad.patterns.process_manager import ProcessManager
from postroad.patterns.resequencer import OnGap, Resequencer
from postroad.patterns.scatter_gather import Recipients, ScatterGather
from postroad.patterns.schedule import Schedule
from postroad.patterns.stateful import Selector
from postroad.patterns.workflows.subscription import WorkflowRules, WorkflowSubscription

Class = TypeVar("Class", bound=type)


def _handler_options(options: WaitingOptions) -> HandlerOptions:
    renamed = {"timeout" if name == "run_timeout" else name: value for name, value in options.items()}
    return cast(HandlerOptions, renamed)


class StatefulPatterns(Declarations):
    """The patterns of `Handlers` and `Bus` that keep state."""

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
        across_tenants: bool = False,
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
            across_tenants: With `by`, let a group have the parts of several tenants. By default, a part of
                another tenant than the group's is a `conflict` dead letter.
            **options: See `WaitingOptions`.

        Returns:
            A decorator for a function whose first parameter is annotated as `Group[YourMessage]`.

        Raises:
            DeclarationError: The signature is invalid, or the options are invalid or contradict each other.
        """
        rules = GroupRules(size, last, until, number, unique)

        def build(function: Function) -> Aggregator:
            if by is not None and splitter is None:
                return KeyedAggregator(
                    function, _handler_options(options), timeout, by, rules, across_tenants
                )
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
        ignored, or becomes a `conflict` dead letter if its body or tenant differs.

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
        self,
        *,
        by: Selector,
        early: Duration = timedelta(days=1),
        on_late: OnLate = "reject",
        across_tenants: bool = False,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Class], Class]:
        """Declare a process manager (a saga): a class with one stored instance per key, and `@step` methods.

        An instance's steps run one at a time, in the order that their messages arrived. Its fields are saved
        in the same commit as each step's other effects.

        Args:
            by: Selects the instance's key from a message: the name of a field, a tuple of names, or a
                function. A step can override it.
            early: How long a message that arrives before its instance has started waits for it. After that it
                becomes an `unmet` dead letter.
            on_late: What becomes of a message whose instance has finished. `"reject"` makes it a `late` dead
                letter, and `"ignore"` drops it. With `"restart"`, a starting message begins a new instance.
            across_tenants: Let an instance take the messages of several tenants. By default, a message of
                another tenant than the instance's is a `conflict` dead letter.
            **options: See `HandlerOptions`. The default name is that of the class.

        Returns:
            A decorator for a dataclass, `msgspec.Struct` or Pydantic model whose fields all have defaults.

        Raises:
            DeclarationError: No step starts the process, two steps take the same message, a field has no
                default, or an option is invalid.
        """

        def declare(cls: Class) -> Class:
            self.subscribe(ProcessManager(cls, options, by, early, on_late, across_tenants))
            return cls

        return declare

    def workflow(
        self,
        *,
        by: Selector,
        version: int = 1,
        receives: Iterable[type] = (),
        early: Duration = timedelta(days=1),
        on_late: OnLate = "reject",
        if_missing: IfNoInstance = "wait",
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Declared], Declared]:
        """Declare a workflow: an `async def` that may wait for days, through crashes and deploys.

        The function runs again from the top whenever something that it awaits arrives, and gets the earlier
        results from its record. So it must make the same calls each time, and act only through `Workflow`.
        What it returns is sent, and is the reply if its first message was a request.

        Args:
            by: Selects the workflow's key from the message that begins it, and from those that it receives:
                the name of a field, a tuple of names, or a function.
            version: What `Workflow.version` is for the workflows that begin with this code.
            receives: Further classes that it receives. Those that its code names in `receive` are found.
            early: How long a message that arrives before its workflow has begun waits for it.
            on_late: As for `process`. `"ignore"` also drops a second start while the workflow runs.
            if_missing: `"ignore"` drops a message to receive if its workflow has not begun or has ended.
            **options: See `HandlerOptions`. `timeout` limits each run between two waits.

        Returns:
            A decorator for an async function that takes a message and a `Workflow`.

        Raises:
            DeclarationError: The signature or an option is invalid.
        """
        rules = WorkflowRules(by, version, receives, early, on_late, if_missing)
        return self._decorator(lambda call: WorkflowSubscription(call, options, rules))

    def schedule(
        self,
        cron: str | None = None,
        /,
        *,
        every: Duration | None = None,
        tz: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Declared], Declared]:
        """Declare a schedule: run the function at each tick, once however many workers there are.

        The function may take a `Tick`, and whatever a handler takes after its message.

        Args:
            cron: The minute, hour, day of the month, month and day of the week, as in `"0 2 * * *"`.
            every: An interval of at least 0.1 seconds, instead of `cron`.
            tz: The time zone of `cron` and of the `Tick`'s times.
            missed: Which ticks run after an outage, a pause or a slow tick: the `"latest"`, `"all"` in their
                order, or none with `"skip"`.
            **options: `name`, `was`, `to`, `retry`, `timeout` and `isolation` of `HandlerOptions`.

        Returns:
            A decorator that leaves the function unchanged.

        Raises:
            DeclarationError: The cron text, the zone, the signature or an option is invalid.
        """
        timetable = Timetable.of(cron, every, tz, missed)
        return self._decorator(lambda call: Schedule(call, options, timetable), 0)
