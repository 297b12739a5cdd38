"""How many messages each subscription has in each state."""

from collections.abc import Sequence

import msgspec

from postroad.operations.access import NO_HANDLER, Directory, Registered
from postroad.operations.controls import subscriptions
from postroad.operations.reports.counting import STUCK_LIMIT, UNFINISHED_LIMIT, Budget
from postroad.stores.queues.lag import lag
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


class OpenCount(msgspec.Struct):
    """A pattern's open groups, gaps or process instances."""

    label: str
    count: int
    oldest_seconds: float


class SubscriptionStatus(msgspec.Struct, kw_only=True):
    name: str
    channel: str  # several are joined by commas
    ready: int = 0
    running: int = 0
    scheduled: int = 0  # delayed, or awaiting a retry
    waiting: int = 0
    held: int = 0
    dead: int = 0
    oldest_seconds: float = 0.0  # of what is ready, running, awaiting a retry or without a handler
    retrying: int = 0  # the part of `scheduled` that has failed
    bus: str = ""
    pattern: str = ""
    paused: bool = False
    catching_up: bool = False  # it claims nothing until a replay or a hand-over is done
    concurrency: int | None = None
    rate: float | None = None
    overridden: list[str] = []  # which of those two an operator has set
    open: list[OpenCount] = []
    at_least: list[str] = []  # the counts that stopped at their limit


class Status(msgspec.Struct):
    subscriptions: list[SubscriptionStatus]
    workers: dict[str, int]  # by bus
    problems: list[str]  # of sources and brokers, and subscriptions that the code no longer has

    def alarms(self, max_lag: float, max_dead: int) -> list[str]:
        """What is past a threshold, in words."""
        alarms = []
        for each in self.subscriptions:
            name = each.name if each.bus else f"{each.channel} {each.name}"
            if each.oldest_seconds > max_lag:
                alarms.append(f"{name} is {each.oldest_seconds:,.0f} s behind, and the limit is {max_lag:g}")
            if each.dead > max_dead:
                alarms.append(f"{name} has dead letters: {each.dead:,}, and the limit is {max_dead:,}")
        return alarms + self.problems


def read_status(sql: Session, depth: int, absent_workers: Sequence[int] = ()) -> Status:
    directory, absent = Directory(sql), [0, *absent_workers]
    unfinished, dead = Budget(UNFINISHED_LIMIT * depth), Budget(STUCK_LIMIT * depth)
    rows = {each.id: _counted(sql, each, unfinished, dead) for each in directory}
    unhandled = _add_waiting(sql, rows, Budget(STUCK_LIMIT * depth))
    _add_open(sql, rows, Budget(STUCK_LIMIT * depth))
    reshaped = subscriptions.being_reshaped(sql)
    for row in rows.values():
        row.catching_up = (row.bus, row.name) in reshaped
    return Status(
        [*rows.values(), *unhandled],
        dict(map(tuple, sql(QUERIES.workers, absent=absent))),
        [f"{name}: {problem}" for name, problem in sql(QUERIES.problems, absent=absent)]
        + subscriptions.problems(sql),
    )


def _counted(sql: Session, each: Registered, unfinished: Budget, dead: Budget) -> SubscriptionStatus:
    overrides = {"concurrency": each.concurrency_override, "rate": each.rate_override}
    row = SubscriptionStatus(
        name=each.name,
        channel=", ".join(each.topics),
        oldest_seconds=round(lag(sql, each.id), 3),
        bus=each.bus,
        pattern=each.declaration.pattern,
        paused=each.paused,
        concurrency=each.concurrency,
        rate=each.rate,
        overridden=[name for name, value in overrides.items() if value is not None],
    )
    for state in ("running", "ready", "held", "dead"):
        budget = dead if state == "dead" else unfinished
        count, is_cut = budget.count(sql, getattr(QUERIES, state), id=each.id)
        setattr(row, state, count)
        if is_cut:
            row.at_least.append(state)
    timed: dict[str, int] = dict(map(tuple, sql(QUERIES.timed, id=each.id, limit=unfinished.limit)))
    row.retrying = timed.get("retrying", 0)
    row.scheduled = timed.get("scheduled", 0) + row.retrying
    if unfinished.spend(sum(timed.values())):
        row.at_least += ["scheduled", "retrying"]
    return row


def _add_waiting(
    sql: Session, rows: dict[int, SubscriptionStatus], budget: Budget
) -> list[SubscriptionStatus]:
    """Returns a row for each channel whose messages have no handler yet."""
    unhandled: dict[str, SubscriptionStatus] = {}
    counts = sql(QUERIES.awaiting, limit=budget.limit)
    for subscription, channel, state, count, first in counts:
        if subscription == 0:
            row = unhandled.setdefault(channel, SubscriptionStatus(name=NO_HANDLER, channel=channel))
            setattr(row, state, count)
            if state == "waiting":
                row.oldest_seconds = round(max([0.0, *(age for (age,) in sql(QUERIES.age, seq=first))]), 3)
        elif state == "waiting" and subscription in rows:
            rows[subscription].waiting = count
    if budget.spend(sum(count for *_, count, _ in counts)):
        for row in (*rows.values(), *unhandled.values()):
            row.at_least.append("waiting")
    return sorted(unhandled.values(), key=lambda row: row.channel)


def _add_open(sql: Session, rows: dict[int, SubscriptionStatus], budget: Budget) -> None:
    counts = sql(QUERIES.open, limit=budget.limit)
    is_cut = budget.spend(sum(count for _, _, count, _ in counts))
    for subscription, label, count, age in counts:
        if row := rows.get(subscription):
            row.open.append(OpenCount(label, count, round(max(0.0, age), 3)))
            if is_cut and "open" not in row.at_least:
                row.at_least.append("open")
