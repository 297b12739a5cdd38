"""Wire tap: a function gets a copy of every message on a channel, through a queue of its own."""

from typing import Any

from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Filtered, Inputs, Route
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.stateful import TIMER


class WireTap(Subscription):
    """A tap is not the message's handler, so it never replies to a request, even with a fault."""

    pattern = "wire tap"

    def __init__(self, function: Function, given: HandlerOptions) -> None:
        options = Options.of(function.name, given)
        super().__init__([function], Inputs(options.name, function.takes, options.on), options)
        self.require(options.max_pending is None, "max_pending= would let a tap stop senders: leave it out")
        self.inputs.routes = [Route(route.topic, "tap") for route in self.inputs.routes]

    def decode(self, delivery: Delivery) -> Any:
        if delivery.type == TIMER:
            raise Filtered
        return super().decode(delivery)

    def dead_letter_messages(self, bus: str, delivery: Delivery, transition: Transition) -> list[Outgoing]:
        return []

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work.message)
