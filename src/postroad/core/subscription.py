"""A subscription: a durable name, the messages it takes, and the step that each goes through."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from postroad.core.delivery import Delivery
from postroad.core.functions import Function
from postroad.core.inputs import Inputs, Route
from postroad.core.options import Options

if TYPE_CHECKING:
    from postroad.core.turn import Turn


class Subscription:
    """A plain handler. Patterns override `step`, and those with state `sort_key` too."""

    pattern = "handler"
    keeps_state = False
    sorts = False  # whether `sort_key` may differ from the message's own key

    def __init__(self, functions: Sequence[Function], inputs: Inputs, options: Options) -> None:
        self.functions = functions
        self.inputs = inputs
        self.options = options
        self.name = options.name

    def routes(self, bus: str) -> list[Route]:
        return self.inputs.routes

    def emits(self) -> list[str]:
        """The channels it sends to, as far as the annotations tell."""
        if self.options.to:
            return [self.options.to]
        return list(dict.fromkeys(sent.name for function in self.functions for sent in function.sends))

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

    async def step(self, turn: "Turn") -> None:
        await turn.run(self.functions[0], turn.message)
