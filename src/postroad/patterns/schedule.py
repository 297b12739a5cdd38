"""A schedule: a function that runs at each tick of a timetable. `worker.ticker` sends the ticks."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.ticks import TickMessage
from postroad.core.messages.topics import private_channel
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs, Route
from postroad.core.subscriptions.subscription import Subscription
from postroad.core.timetable import Timetable
from postroad.patterns.cursors import tagged, untagged

MAX_CURSOR = 64 * 1024

_PREVIOUS, _CURSOR = "previous", "cursor"  # names in the state
_OPTIONS = ("name", "was", "to", "retry", "timeout", "isolation")


class Tick:
    """One run of a schedule. Its function gets it by annotating a parameter.

    Args:
        at: For a test that calls the function itself.
        previous: Likewise.
        cursor: Likewise.

    Attributes:
        at: The time for which it was scheduled, in the schedule's zone. It is the same on every attempt.
        previous: The `at` of the latest tick that succeeded, or None. So the spans from `previous` to `at`
            leave no gap and never overlap. If an operator retries an old tick, it equals `at`.
        cursor: What `save` was last given, in this run or else in a tick that succeeded. At first it is None.
    """

    def __init__(self, at: datetime, previous: datetime | None = None, cursor: Any = None) -> None:
        self.at = at
        self.previous = previous
        self.cursor = cursor
        self._saved: bytes | None = None

    def save(self, cursor: object) -> None:
        """Set the cursor for the next tick. It commits with this one, or not at all.

        Args:
            cursor: Text, a number, a time, a UUID or None, or a list, tuple or dict of them, up to 64 KiB.

        Raises:
            InvalidMessage: The cursor has another class, or is too large.
        """
        try:
            encoded = msgspec.json.encode(tagged(cursor))
            untagged(msgspec.json.decode(encoded))
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InvalidMessage(f"the cursor cannot be stored: {error}") from None
        if len(encoded) > MAX_CURSOR:
            raise InvalidMessage(
                f"the cursor is {len(encoded):,} bytes and the limit is 64 KiB: keep it in a table"
            )
        self.cursor, self._saved = cursor, encoded

    def __repr__(self) -> str:
        return f"Tick(at={self.at.isoformat()})"


class Schedule(Subscription):
    pattern = "schedule"
    keeps_state = True
    timetable: Timetable

    def __init__(self, function: Function, given: HandlerOptions, timetable: Timetable) -> None:
        if unknown := given.keys() - _OPTIONS:
            raise DeclarationError(
                f"{function.name}: a schedule has no {min(unknown)}=: choose from {', '.join(_OPTIONS)}"
            )
        options = Options.of(function.name, {**given, "on_dead": "skip"})
        super().__init__([function], Inputs.private(options.name, TickMessage), options)
        self.timetable = timetable
        self._tick_parameters = function.claim_parameters(Tick)

    def routes(self, bus: str) -> list[Route]:
        return [Route(private_channel(bus, self.name), "handler")]

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return _PREVIOUS, _CURSOR

    async def step(self, work: UnitOfWork) -> None:
        at = datetime.fromisoformat(work.message.at).timestamp()
        stored, cursor = await work.get_state(_PREVIOUS), await work.get_state(_CURSOR)
        previous, local = None if stored is None else float(stored), self.timetable.local
        tick = Tick(
            local(at),
            None if previous is None else _with_fixed_offset(local(min(previous, at))),
            cursor and untagged(msgspec.json.decode(cursor)),
        )
        await work.run(self.functions[0], given=dict.fromkeys(self._tick_parameters, tick))
        work.set_state(_PREVIOUS, repr(max(at, previous or at)).encode())
        if tick._saved:
            work.set_state(_CURSOR, tick._saved)


def _with_fixed_offset(moment: datetime) -> datetime:
    """Python compares two times of one zone by the wall clock, which daylight saving moves."""
    return datetime.fromisoformat(moment.isoformat())
