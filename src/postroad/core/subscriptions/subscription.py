"""A subscription: a durable name, the messages that it consumes, and the step that processes each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import Options
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.replies import fault_for
from postroad.core.messages.types import MessageType, sensitive_names
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs, Route
from postroad.core.timetable import Timetable


class Subscription:
    """A plain handler, and the base class of patterns, which override `step`."""

    pattern = "handler"
    keeps_state = False
    state_class: type | None = None  # if its state is an instance of the application's own class
    sends_requests = False  # if so, it receives the replies on a private channel
    rekeys = False  # whether `ordering_key` may differ from the message's own key
    continues_on: Sequence[str] = ()  # the types that an open instance of a process can take next
    timetable: Timetable | None = None  # when a schedule's ticks are due

    def __init__(self, functions: Sequence[Function], inputs: Inputs, options: Options) -> None:
        self.functions = functions
        self.inputs = inputs
        self.options = options
        self.name = options.name

    @property
    def can_filter(self) -> bool:
        """Whether each run stands for one message alone, as that of a detour's filter must."""
        return not (self.inputs.is_batch or self.keeps_state or self.sends_requests or self.rekeys)

    def require(self, condition: object, remedy: str) -> None:
        if not condition:
            raise DeclarationError(f"{self.name}: {remedy}")

    def link(self, subscriptions: Sequence["Subscription"]) -> None:
        """Look up related subscriptions. It is called with all those of the bus, before `routes`."""

    def prepare(self) -> None:
        """Raise any error that would stop the subscription from running, before the worker reports ready."""

    def for_harness(self) -> "Subscription":
        """Return what a test harness runs in its place, which must not reach a partner's server."""
        return self

    def routes(self, bus: str) -> list[Route]:
        return self.inputs.routes

    def emits(self) -> list[str]:
        """Return the channels that it sends to, as far as the annotations show."""
        if self.options.to:
            return [self.options.to]
        return list(dict.fromkeys(sent.name for function in self.functions for sent in function.sends))

    def message_types(self) -> Iterator[MessageType]:
        """Yield every message type that it consumes or returns."""
        yield from self.inputs.types.values()
        yield from self._returned_types()

    def _returned_types(self) -> Iterator[MessageType]:
        for function in self.functions:
            with suppress(DeclarationError):  # A return type may be imported only under TYPE_CHECKING.
                yield from function.sends

    def learn_sensitivity(self, recorded: Mapping[str, Collection[str]]) -> None:
        """Take note of the store's sensitive fields, which include those that only other services declare.

        Any run may quote a value from a message that it is about to return, or that its state has kept.
        """
        sensitivity = self.options.sensitivity
        sensitivity.recorded = recorded
        touched = [each.name for each in self._returned_types()]
        if self.keeps_state:
            touched += [*self.inputs.types, *self.inputs.channels]
        has_sensitive_state = bool(self.state_class and sensitive_names(self.state_class))
        sensitivity.covers_every_run = has_sensitive_state or any(map(sensitivity.is_sensitive, touched))

    def decode(self, delivery: Delivery) -> Any:
        return self.inputs.decode(delivery)

    def admits(self, message: Any) -> bool:
        return self.options.where is None or bool(self.options.where(message))

    def ordering_key(self, delivery: Delivery, message: Any) -> str | None:
        """Return the key by which messages are ordered and share state. An error means `invalid`."""
        return delivery.key

    def key_getters(self) -> Mapping[str, object]:
        """Return what `ordering_key` reads keys with, by type name or under "", to detect a change."""
        return {}

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        """Name the state that `step` will read, so that one query can prefetch it for a whole batch."""
        return ()

    def dead_letter_messages(self, bus: str, delivery: Delivery, transition: Transition) -> list[Outgoing]:
        """Return the messages to send in the commit that makes a dead letter. This must not raise."""
        reason, replier = transition.reason, f"{bus}/{self.name}"
        return fault_for(delivery, bus, replier, reason, transition.error or "") if reason else []

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work.message)
        if work.delivery.encoded_headers or work.members:
            work.answer()
