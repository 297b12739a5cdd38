"""Holds an outside send back while one of its recipients is at its `max_pending`."""

import time
from collections.abc import Collection, Iterator, Sequence

from postroad.core.coroutines import Manner
from postroad.core.errors import Overloaded
from postroad.core.outgoing import Outgoing
from postroad.stores.backpressure import Destination, Gauge, Limit, read_limits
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

    async def admit(self, messages: Sequence[Outgoing], wait: float, manner: Manner) -> None:
        pauses = self._until_room(messages, wait)
        while (pause := await manner.call(next, pauses, None)) is not None:
            await manner.sleep(pause)

    def _until_room(self, messages: Sequence[Outgoing], wait: float) -> Iterator[float]:
        destinations = {(message.channel, message.kind) for message in messages}
        pauses = self._pauses(wait)
        while full := self._full_recipient(destinations):
            if (pause := next(pauses, None)) is None:
                raise Overloaded(
                    f"{full.name} is at its max_pending of {full.max_pending:,} messages, so nothing was "
                    "sent: try again later, run more workers, or raise the limit"
                )
            yield pause

    def _pauses(self, wait: float) -> Iterator[float]:
        if wait and self._store.stand_in:
            for _ in self._store.stand_in(wait):
                self._gauge = Gauge()  # its counts age by a clock that has not moved
                yield 0.0
            return
        deadline, pause = time.monotonic() + wait, _FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    def _full_recipient(self, destinations: Collection[Destination]) -> Limit | None:
        with self._store.reading() as sql:
            limits = read_limits(sql).values()
            self.any_limit = bool(limits)
            taking = (limit for limit in limits if limit.takes(destinations))
            return next((limit for limit in taking if not self._gauge.room(sql, limit)), None)
