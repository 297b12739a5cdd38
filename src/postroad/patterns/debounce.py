"""Debouncing: of a burst of messages with one key, a handler gets only the latest."""

import typing
from collections.abc import Sequence
from typing import Any

import msgspec

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.delivery import Delivery
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.pattern import Pattern

QUIET = "quiet"  # the wait of a message during the quiet period
STANDBY = "standby"  # and afterwards, until a later message has run in its place

_DEFAULT_MAX_WAIT = 10  # times the quiet period
_LATENESS = 5.0  # seconds by which a message may wake after its time
_NO_KEY = "*"  # messages without a key form one burst


class _Burst(msgspec.Struct, array_like=True):
    position: int  # these two are of its latest message
    message: int
    due: float
    deadline: float
    ran: tuple[int, int] = (0, 0)  # the position and number of the last message that ran


class Debounced(Pattern):
    """Each message waits out the quiet period, and then runs unless a later one has come.

    An earlier message stands by until the latest has run, since that may yet be cancelled or expire.
    """

    keeps_state = True

    def __init__(
        self, function: Function, options: HandlerOptions, quiet: Duration, max_wait: Duration | None
    ) -> None:
        if typing.get_origin(function.takes) is list:
            raise DeclarationError(
                f"{function.name}: debounce= gives it one message, so it cannot take a list"
            )
        super().__init__(function, options)
        self._quiet = seconds(f"{self.name}: debounce=", quiet, DeclarationError)
        longest = _DEFAULT_MAX_WAIT * self._quiet if max_wait is None else max_wait
        self._max_wait = seconds(f"{self.name}: max_wait=", longest, DeclarationError)
        self.require(self._quiet, "debounce= must be more than zero")
        self.require(self._max_wait >= self._quiet, "max_wait= must be at least as long as debounce=")

    def ordering_key(self, delivery: Delivery, message: Any) -> str:
        return delivery.key or delivery.message_key or _NO_KEY

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return [_part(delivery)]

    async def step(self, work: UnitOfWork) -> None:
        this, now = work.delivery, work.delivery.claimed_at
        stored = await work.get_state(_part(this))
        burst = msgspec.json.decode(stored, type=_Burst) if stored else None
        place, ran = (this.position, this.message), burst.ran if burst else (0, 0)
        if place < ran:
            return work.drop("superseded")
        if burst and place < (burst.position, burst.message):
            ending = "pending" if now < burst.due else await work.scope.ending(burst.message)
            if ending != "withdrawn":
                return self._stand_by(work, burst) if ending == "pending" else work.drop("superseded")
            # The others that stood by come next, and the latest of them then takes over from this one.
            due = deadline = now + self._quiet
        elif burst and burst.message == this.message:
            due = deadline = 0.0
        else:
            # A burst that is long overdue has ended, as its latest message was cancelled and never ran.
            deadline = burst.deadline if burst and now < burst.due + _LATENESS else now + self._max_wait
            due = min(now + self._quiet, deadline) if deadline > now else 0.0
        # The record outlasts the burst, so that an earlier message that wakes late sees it is superseded.
        value = msgspec.json.encode(_Burst(*place, due, deadline, ran if due else place))
        work.set_state(_part(this), value, keep=self._max_wait + work.scope.retention)
        if due:
            return work.postpone(QUIET, due - now)
        work.wake(STANDBY)
        return await super().step(work)

    def _stand_by(self, work: UnitOfWork, burst: _Burst) -> None:
        this = work.delivery
        until = max(burst.deadline, this.claimed_at + _LATENESS)
        if this.expires_at is not None and this.expires_at <= until + self._quiet:
            work.drop("superseded")  # It would expire before it could run.
        else:
            work.postpone(STANDBY, until - this.claimed_at)


def _part(delivery: Delivery) -> str:
    """One tenant's message never stands in for another's."""
    return f"burst {delivery.tenant or ''}"
