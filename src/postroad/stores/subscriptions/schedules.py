"""Each schedule's timetable and next tick. Any worker may send a tick, and just one of them does."""

from collections.abc import Callable, Container, Sequence

import msgspec

from postroad.core.messages.ticks import tick_for
from postroad.core.timetable import Timetable
from postroad.stores.sql import Database, Queries, Send, Session, json_text
from postroad.stores.subscriptions.registration import Registration

QUERIES = Queries(__file__)


class StoredSchedule(msgspec.Struct):
    subscription: int
    bus: str
    name: str
    encoded_timetable: str
    next_at: float
    last_at: float | None
    last_id: str | None
    last_state: str | None  # of that tick's delivery, unless it is finished
    paused: bool
    now: float

    @property
    def timetable(self) -> Timetable:
        return msgspec.json.decode(self.encoded_timetable, type=Timetable)

    @property
    def is_busy(self) -> bool:
        return self.last_state not in (None, "dead")


def read_schedules(sql: Session, condition: str = "true", **parameters: object) -> list[StoredSchedule]:
    return [StoredSchedule(*row) for row in sql(QUERIES.schedules.format(condition=condition), **parameters)]


def send_ticks(
    sql: Session, send: Send, schedule: StoredSchedule, times: Sequence[float], next_at: float
) -> bool:
    """Returns False, and sends nothing, if the schedule has changed since it was read."""
    ticks = [tick_for(schedule.bus, schedule.name, schedule.timetable.local(each)) for each in times]
    last_at, last_id = (times[-1], ticks[-1].id) if ticks else (schedule.last_at, schedule.last_id)
    was = {
        "timetable": schedule.encoded_timetable,
        "was_at": schedule.next_at,
        "was_id": schedule.last_id or "",
    }
    if not sql(
        QUERIES.advance, id=schedule.subscription, next_at=next_at, last_at=last_at, last_id=last_id, **was
    ):
        return False
    if ticks:
        send(ticks)
    return bool(ticks)


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def send_due_ticks(self, bus: str, names: Container[str]) -> list[int]:
        """For those of the bus's schedules that this code has. Returns the subscriptions that got a tick.

        A schedule that is paused or still has a tick gets none, so that its ticks count as missed.
        """
        with self._database.reading() as sql:
            due = read_schedules(sql, QUERIES.is_due, bus=bus)
        due = [each for each in due if each.name in names and not each.is_busy]
        if not due:
            return []
        with self._database.sending() as (sql, send, _):
            return [
                each.subscription
                for each in due
                if send_ticks(sql, send, each, *each.timetable.due(each.next_at, each.now))
            ]

    def next_tick(self, buses: Sequence[str]) -> tuple[float | None, float]:
        """When the first tick is due that is not due yet, and the store's time."""
        with self._database.reading() as sql:
            [(moment, now)] = sql(QUERIES.next_tick, buses=list(buses))
        return moment, now


def record(sql: Session, lock: Callable[[], None], bus: str, registration: Registration) -> None:
    """Make the store's schedules those of the code. A new or changed one begins with its next tick."""
    declared = {
        id: each for name, id in registration.ids.items() if (each := registration.timetables.get(name))
    }
    stored = {each.subscription: each.timetable for each in read_schedules(sql, QUERIES.of_bus, bus=bus)}
    if stored == declared:
        return
    lock()
    if not registration.other_code(sql):  # In a rolling deploy, this code may be the older one.
        sql(QUERIES.remove_others, bus=bus, declared=[0, *declared])
    [(now,)] = sql(QUERIES.now)
    for id, timetable in declared.items():
        before = stored.get(id)
        has_same_times = before and msgspec.structs.replace(before, missed=timetable.missed) == timetable
        next_at = timetable.after(now)
        sql(
            QUERIES.declare,
            id=id,
            timetable=json_text(timetable),
            next_at=next_at,
            keeps=bool(has_same_times),
        )
