"""Content enricher: a translator that looks data up, with a policy for when the data is missing."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.outgoing import add_headers
from postroad.core.runs.signals import Reject, Wait
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.message_translator import replace
from postroad.patterns.pattern import Pattern, forward

IfMissing: TypeAlias = Literal["reject", "pass"] | Callable[[Any], Wait]

UNENRICHED = "unenriched"  # the header that names the enricher which found nothing


class ContentEnricher(Pattern):
    pattern = "enricher"

    def __init__(self, function: Function, options: HandlerOptions, if_missing: IfMissing) -> None:
        super().__init__(function, options)
        self.require(
            callable(if_missing) or if_missing in ("reject", "pass"),
            "if_missing= takes 'reject', 'pass', or a function that says what to wait for, "
            "such as lambda line: Wait(Product, line.sku)",
        )
        self.require(if_missing != "pass" or self.options.to, "say where it passes to: to='some.channel'")
        self._if_missing = if_missing

    async def step(self, work: UnitOfWork) -> None:
        if (enriched := await work.call(self.function, work.message)) is not None:
            replace(work, enriched)
        elif callable(self._if_missing):
            raise self._if_missing(work.message)
        elif self._if_missing == "pass":
            add_headers(forward(work, self.options.to), {UNENRICHED: self.name})
        else:
            raise Reject(f"{self.name} found nothing to add to it")
