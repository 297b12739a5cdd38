"""How many messages each subscription has in each state."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import get_args

import msgspec

from postroad.operations.controls.filters import FilterCheck
from postroad.operations.directory import NO_HANDLER, Directory
from postroad.operations.reports.brokers import BrokerBacklog, broker_backlogs
from postroad.operations.reports.counting import STUCK_LIMIT, UNFINISHED_LIMIT, Budget
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.queues import CountedState, QueueReader
from postroad.stores.admin.subscriptions import NO_HANDLER_ID, StoredSubscription
from postroad.stores.subscriptions.renaming import undeclared_warning
from postroad.stores.subscriptions.schedules import StoredSchedule


class OpenCount(msgspec.Struct):
    """How many groups, gaps or process instances a pattern has open.

    Attributes:
        label: `group`, `gap`, `instance` or `workflow`.
        count: How many are open.
        oldest_seconds: The age of the oldest.
    """

    label: str
    count: int
    oldest_seconds: float


class ScheduleStatus(msgspec.Struct):
    """A schedule's last and next run.

    Attributes:
        timetable: When it runs, as in `0 2 * * * in Europe/Berlin`.
        next_at: When the next tick is due. That is in the past if the tick has to wait.
        last_at: The time of the latest tick, if there has been one.
        last_state: That tick's state, such as `running` or `dead`. It is None once the tick is finished.
        overdue_seconds: For how long no worker has sent the next tick, though nothing was in its way.
    """

    timetable: str
    next_at: datetime
    last_at: datetime | None
    last_state: str | None
    overdue_seconds: float


class SubscriptionStatus(msgspec.Struct, kw_only=True):
    """A subscription's messages by state, and its settings.

    Attributes:
        name: Its name, or `NO_HANDLER` for the commands of a channel that has no handler.
        channel: The channels that it takes, joined by commas.
        ready: Messages that are queued.
        running: Messages that a worker has claimed.
        scheduled: Messages that are delayed or await a retry.
        waiting: Messages that wait for another message, a deploy or a handler.
        held: Messages that are blocked behind an earlier one with the same key.
        dead: Dead letters.
        oldest_seconds: The lag: the age of the oldest message that is ready, running, awaiting a retry or
            without a handler.
        retrying: The part of `scheduled` that awaits a retry.
        bus: Its bus, which is empty for `NO_HANDLER`.
        pattern: The pattern that it implements.
        paused: Whether an operator has paused it.
        catching_up: Whether it claims nothing until a replay or a hand-over of commands is done.
        concurrency: The limit in force on messages that run at once.
        rate: The limit in force on messages a second.
        overridden: Which of `concurrency` and `rate` an operator has set.
        open: Its open groups, gaps and process instances.
        at_least: The names of the counts that stopped at their limit.
        schedule: Its last and next run, if it is a schedule.
        detour: The name of the filter that its messages go through, if it has a detour.
    """

    name: str
    channel: str
    ready: int = 0
    running: int = 0
    scheduled: int = 0
    waiting: int = 0
    held: int = 0
    dead: int = 0
    oldest_seconds: float = 0.0
    retrying: int = 0
    bus: str = ""
    pattern: str = ""
    paused: bool = False
    catching_up: bool = False
    concurrency: int | None = None
    rate: float | None = None
    overridden: list[str] = []
    open: list[OpenCount] = []
    at_least: list[str] = []
    schedule: ScheduleStatus | None = None
    detour: str | None = None


class Status(msgspec.Struct):
    """The state of a store.

    Attributes:
        subscriptions: One entry for each subscription, then one for each channel that lacks a handler.
        workers: How many workers are alive, by bus.
        problems: Failing sources, brokers and detours, and subscriptions that no worker runs or no code has.
        brokers: The messages that wait in brokers.
    """

    subscriptions: list[SubscriptionStatus]
    workers: dict[str, int]
    problems: list[str]
    brokers: list[BrokerBacklog] = []

    def alarms(self, max_lag: float, max_dead: int) -> list[str]:
        """Check every subscription against two thresholds.

        Args:
            max_lag: The most seconds that a subscription may be behind.
            max_dead: The most dead letters that a subscription may have.

        Returns:
            A sentence for each exceeded threshold and each bus without a worker, followed by `problems`.
        """
        alarms = []
        for each in self.subscriptions:
            name = each.name if each.bus else f"{each.channel} {each.name}"
            if each.oldest_seconds > max_lag:
                alarms.append(f"{name} is {each.oldest_seconds:,.0f} s behind, and the limit is {max_lag:g}")
            if each.schedule and each.schedule.overdue_seconds > max_lag:
                alarms.append(
                    f"{name} was due {each.schedule.overdue_seconds:,.0f} s ago, and no worker has run it"
                )
            if each.dead > max_dead:
                alarms.append(f"{name} has dead letters: {each.dead:,}, and the limit is {max_dead:,}")
        alarms += [
            f"{each.bus} has been behind {each.broker} for {each.behind_seconds:,.0f} s, "
            f"now by {each.total:,} messages"
            for each in self.brokers
            if each.behind_seconds > max_lag and not each.is_stale
        ]
        buses = dict.fromkeys(each.bus for each in self.subscriptions if each.bus)
        alarms += [f"{bus} has no worker: start `postroad run`" for bus in buses if not self.workers.get(bus)]
        return alarms + self.problems


def read_status(reader: AdminReader, depth: int, stalled_workers: Collection[int] = ()) -> Status:
    directory = Directory(reader)
    unfinished, dead = Budget(UNFINISHED_LIMIT * depth), Budget(STUCK_LIMIT * depth)
    statuses = {each.id: _count(reader.queues, each, unfinished, dead) for each in directory}
    unhandled = _add_waiting(reader, statuses, Budget(STUCK_LIMIT * depth))
    _add_open(reader, statuses, Budget(STUCK_LIMIT * depth))
    for id in reader.subscriptions.with_backlog_jobs() & statuses.keys():
        statuses[id].catching_up = True
    for schedule in reader.schedules.all():
        if schedule.subscription in statuses:
            statuses[schedule.subscription].schedule = _schedule_status(schedule)
    for each in directory:
        if each.undeclared and each.declaration.pattern == "schedule" and _is_empty(statuses[each.id]):
            del statuses[each.id]  # Nothing piles up for a schedule that a deploy has removed.
    workers = Counter(each.bus for each in reader.monitoring.workers() if each.id not in stalled_workers)
    problems = {
        f"{each.name}: {each.problem}"
        for each in reader.monitoring.health()
        if each.problem is not None and each.worker not in stalled_workers
    }
    problems |= {
        f"every worker of {bus} leaves {name} out: start one without that --only or --except"
        for bus, name in reader.monitoring.left_out(stalled_workers)
    }
    check = FilterCheck(reader)
    for detour in reader.subscriptions.detours():
        detoured, filter = directory.by_id.get(detour.subscription), directory.by_id.get(detour.via)
        if detoured and filter and detoured.id in statuses:
            statuses[detoured.id].detour = filter.name
            if problem := check.why_unfit(detoured, filter) or _why_stopped(filter, workers):
                problems.add(
                    f"the detour of {detoured.name} holds its messages up: {problem}. "
                    f"`postroad detour remove {detoured.full_name}` ends it"
                )
    undeclared = [
        undeclared_warning(each.bus, each.name)
        for each in directory
        if each.undeclared and each.id in statuses
    ]
    brokers = broker_backlogs(reader.monitoring.brokers(), reader.now(), workers)
    return Status([*statuses.values(), *unhandled], dict(workers), sorted(problems) + undeclared, brokers)


def _why_stopped(filter: StoredSubscription, workers: Collection[str]) -> str | None:
    if filter.paused:
        return f"{filter.name} is paused"
    return None if filter.bus in workers else f"no worker runs {filter.name}"


def _schedule_status(stored: StoredSchedule) -> ScheduleStatus:
    timetable = stored.timetable
    overdue = 0.0 if stored.paused or stored.is_busy else round(max(0.0, stored.now - stored.next_at), 3)
    last_at = None if stored.last_at is None else timetable.local(stored.last_at)
    return ScheduleStatus(
        str(timetable), timetable.local(stored.next_at), last_at, stored.last_state, overdue
    )


def _is_empty(status: SubscriptionStatus) -> bool:
    return not (
        status.ready or status.running or status.scheduled or status.waiting or status.held or status.dead
    )


def _count(
    queues: QueueReader, subscription: StoredSubscription, unfinished: Budget, dead: Budget
) -> SubscriptionStatus:
    overrides = {"concurrency": subscription.concurrency_override, "rate": subscription.rate_override}
    status = SubscriptionStatus(
        name=subscription.name,
        channel=", ".join(subscription.topics),
        oldest_seconds=round(queues.lag(subscription.id), 3),
        bus=subscription.bus,
        pattern=subscription.declaration.pattern,
        paused=subscription.paused,
        concurrency=subscription.concurrency,
        rate=subscription.rate,
        overridden=[name for name, value in overrides.items() if value is not None],
    )
    for state in get_args(CountedState):
        budget = dead if state == "dead" else unfinished
        count = queues.count(subscription.id, state, budget.limit)
        setattr(status, state, count)
        if budget.spend(count):
            status.at_least.append(state)
    timed = queues.count_timed(subscription.id, unfinished.limit)
    status.retrying = timed.get("retrying", 0)
    status.scheduled = timed.get("scheduled", 0) + status.retrying
    if unfinished.spend(sum(timed.values())):
        status.at_least += ["scheduled", "retrying"]
    return status


def _add_waiting(
    reader: AdminReader, statuses: dict[int, SubscriptionStatus], budget: Budget
) -> list[SubscriptionStatus]:
    """Fill in `waiting`, and return a further status for each channel whose commands have no handler."""
    unhandled: dict[str, SubscriptionStatus] = {}
    counts = reader.queues.count_waiting(budget.limit)
    for each in counts:
        if each.subscription == NO_HANDLER_ID:
            status = unhandled.setdefault(
                each.channel, SubscriptionStatus(name=NO_HANDLER, channel=each.channel)
            )
            setattr(status, each.state, each.count)
            if each.state == "waiting":
                status.oldest_seconds = round(reader.messages.age(each.first_message), 3)
        elif each.state == "waiting" and each.subscription in statuses:
            statuses[each.subscription].waiting = each.count
    if budget.spend(sum(each.count for each in counts)):
        for status in (*statuses.values(), *unhandled.values()):
            status.at_least.append("waiting")
    return sorted(unhandled.values(), key=lambda status: status.channel)


def _add_open(reader: AdminReader, statuses: dict[int, SubscriptionStatus], budget: Budget) -> None:
    counts = reader.pattern_state.count_open(budget.limit)
    is_cut = budget.spend(sum(each.count for each in counts))
    for each in counts:
        if status := statuses.get(each.subscription):
            status.open.append(OpenCount(each.label, each.count, round(max(0.0, each.oldest_seconds), 3)))
            if is_cut and "open" not in status.at_least:
                status.at_least.append("open")
