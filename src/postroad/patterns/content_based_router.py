"""Content-based router: a function chooses the channel that each message is forwarded to."""

from typing import Any

from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.pattern import Pattern, forward, named_channels


class ContentBasedRouter(Pattern):
    pattern = "router"

    def __init__(self, function: Function, options: HandlerOptions, default: str | None) -> None:
        super().__init__(function, options)
        self.require(self.options.to is None, "its function names the channel: use default= instead of to=")
        self._default = self.channel(default)

    def emits(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*named_channels(self.function.returns), self._default])))

    def channels_in(self, result: Any) -> list[Any]:
        return [] if result is None else [result]

    async def step(self, work: UnitOfWork) -> None:
        channels = self.channels_in(await work.call(self.function, work.message))
        if not channels and self._default is None:
            raise Reject(f"no route matches, and {self.name} has no default=")
        for channel in channels or [self._default]:
            forward(work, channel)
