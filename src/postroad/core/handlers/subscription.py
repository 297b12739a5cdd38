"""A subscription: a durable name, the messages it takes, and the step that each goes through."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function
from postroad.core.handlers.inputs import Inputs, Route
from postroad.core.handlers.options import Options
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.replies import fault_for
from postroad.core.messages.types import MessageType
from postroad.core.runs.delivery import Delivery, Transition
from postroad.core.runs.unit_of_work import UnitOfWork


class Subscription:
    """A plain handler. Patterns override `step`, and those with state `sort_key` too."""

    pattern = "handler"
    keeps_state = False
    asks = False  # whether replies come to a private channel of its own
    sorts = False  # whether `sort_key` may differ from the message's own key

    def __init__(self, functions: Sequence[Function], inputs: Inputs, options: Options) -> None:
        self.functions = functions
        self.inputs = inputs
        self.options = options
        self.name = options.name

    def require(self, condition: object, remedy: str) -> None:
        if not condition:
            raise DeclarationError(f"{self.name}: {remedy}")

    def link(self, subscriptions: Sequence["Subscription"]) -> None:
        """Called with all of a bus's subscriptions, before their routes are read."""

    def prepare(self) -> None:
        """Called before a worker counts as ready. It raises whatever would keep it from running."""

    def routes(self, bus: str) -> list[Route]:
        return self.inputs.routes

    def emits(self) -> list[str]:
        """The channels it sends to, as far as the annotations tell."""
        if self.options.to:
            return [self.options.to]
        return list(dict.fromkeys(sent.name for function in self.functions for sent in function.sends))

    def message_types(self) -> Iterator[MessageType]:
        """All that it takes and returns."""
        yield from self.inputs.types.values()
        for function in self.functions:
            with suppress(DeclarationError):  # a return type may be imported only for the type checker
                yield from function.sends

    def decode(self, delivery: Delivery) -> Any:
        return self.inputs.decode(delivery)

    def admits(self, message: Any) -> bool:
        return self.options.where is None or bool(self.options.where(message))

    def sort_key(self, delivery: Delivery, message: Any) -> str | None:
        """The key by which messages are ordered and share state. Any error makes the message `invalid`."""
        return delivery.key

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        """The parts of its key's state that `step` will read, so that a batch reads them all at once."""
        return ()

    def death_notices(self, bus: str, delivery: Delivery, transition: Transition) -> list[Outgoing]:
        """What to send with the commit that makes a dead letter. It must not raise."""
        return fault_for(delivery, transition, bus, self.name)

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work.message)
        if work.delivery.encoded_headers or work.members:
            work.answer()
