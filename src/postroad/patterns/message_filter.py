"""Message filter: forwards only the messages that a predicate accepts."""

from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.pattern import Pattern, forward


class MessageFilter(Pattern):
    pattern = "filter"

    def __init__(self, function: Function, options: HandlerOptions, otherwise: str | None) -> None:
        super().__init__(function, options)
        self.require(self.options.to, "say where the messages that pass go: to='some.channel'")
        self._otherwise = self.channel(otherwise)

    def emits(self) -> list[str]:
        return list(filter(None, [self.options.to, self._otherwise]))

    async def step(self, work: UnitOfWork) -> None:
        passes = await work.call(self.function, work.message)
        if passes is None:  # A forgotten `return` must not drop messages.
            raise Reject(f"{self.name} returned None, and a filter returns True or False")
        if channel := self.options.to if passes else self._otherwise:
            forward(work, channel)
        else:
            work.skip()
