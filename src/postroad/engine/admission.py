"""Holds an outside send back while one of its recipients is at its `max_pending`."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from postroad.core.errors import Overloaded
from postroad.core.outgoing import Outgoing
from postroad.stores.backpressure import Gauge, Limit, read_limits
from postroad.stores.protocol import Accepted, Store

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Admission:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._gauge = Gauge()
        self.any_limit = True  # until the store says otherwise

    def note(self, accepted: Accepted) -> None:
        """Every enqueue tells whether the store has limits, so that without any a send asks nothing."""
        self.any_limit = accepted.any_limit

    def admit(self, messages: Sequence[Outgoing], wait: float) -> None:
        pauses = _pauses(wait)
        while self.any_limit and messages and (full := self._full_recipient(messages)):
            time.sleep(_next_pause(pauses, full))

    async def admit_async(self, messages: Sequence[Outgoing], wait: float) -> None:
        pauses = _pauses(wait)
        while self.any_limit and messages and (full := await asyncio.to_thread(self._full_recipient, messages)):
            await asyncio.sleep(_next_pause(pauses, full))

    def _full_recipient(self, messages: Sequence[Outgoing]) -> Limit | None:
        destinations = {(message.channel, message.kind) for message in messages}
        with self._store.reading() as sql:
            limits = read_limits(sql).values()
            self.any_limit = bool(limits)
            return next(
                (each for each in limits if each.takes(destinations) and not self._gauge.room(sql, each)), None
            )


def _pauses(wait: float) -> Iterator[float]:
    deadline, pause = time.monotonic() + wait, _FIRST_PAUSE
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _next_pause(pauses: Iterator[float], full: Limit) -> float:
    if (pause := next(pauses, None)) is None:
        raise Overloaded(
            f"{full.name} is at its max_pending of {full.max_pending:,} messages, so nothing was sent: "
            "try again later, run more workers, or raise the limit"
        )
    return pause
