"""What processes and workflows share: an instance for each key, and messages that come before or after."""

from typing import Literal, TypeAlias, get_args

from postroad.core.durations import Duration
from postroad.core.runs.signals import Snooze
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.stateful import Cancel, Stateful

OnLate: TypeAlias = Literal["reject", "ignore", "restart"]
IfNoInstance: TypeAlias = Literal["wait", "ignore"]

# Names in a key's state. "awaited" is set while messages are parked until the instance starts.
INSTANCE, FINISHED, AWAITED = "instance", "finished", "awaited"

_RUNNING_RECHECK = 0.25  # seconds


class InstancePattern(Stateful):
    sends_requests = True
    rekeys = True  # replies do not carry the instance's key

    def set_lifecycle(self, early: Duration, on_late: OnLate) -> None:
        self._early = self.duration("early", early)
        self.require(
            on_late in get_args(OnLate), f"on_late= takes 'reject', 'ignore' or 'restart', not {on_late!r}"
        )
        self._on_late = on_late

    def check_if_missing(self, if_missing: IfNoInstance) -> None:
        self.require(
            if_missing in get_args(IfNoInstance), f"if_missing= takes 'wait' or 'ignore', not {if_missing!r}"
        )

    async def may_proceed(self, work: UnitOfWork) -> bool:
        """A cancellation waits for running handlers, or a refund could overtake its charge."""
        id = work.delivery.correlation_id
        if type(work.message) is Cancel and id and await work.scope.has_cancelled_runs(id):
            raise Snooze(_RUNNING_RECHECK)
        return await super().may_proceed(work)

    async def begins_instance(self, work: UnitOfWork, starts: bool, if_missing: IfNoInstance) -> bool:
        """For a message whose key has no instance. If it begins none, this decides its fate."""
        has_finished = await work.get_state(FINISHED)
        if starts and (not has_finished or self._on_late == "restart"):
            if has_finished:
                work.set_state(FINISHED, None)
            if await work.get_state(AWAITED):
                work.set_state(AWAITED, None)
                work.wake(INSTANCE)
            return True
        if if_missing == "ignore" and not starts:
            work.drop("ignored")
        elif has_finished:
            self.arrives_late(work)
        else:
            work.park(INSTANCE, self._early)
            work.set_state(AWAITED, b"1", keep=self._early + work.scope.retention)
        return False

    def arrives_late(self, work: UnitOfWork) -> None:
        if self._on_late == "ignore":
            work.drop("ignored")
        else:
            work.dead_letter("late", f"the instance {work.key!r} had finished")
