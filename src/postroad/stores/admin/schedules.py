"""The schedules, as an operator sees and runs them."""

from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.sql import Send, Session
from postroad.stores.subscriptions.schedules import QUERIES, StoredSchedule, read_schedules, send_ticks


class ScheduleReader(QueryGroup):
    def all(self) -> list[StoredSchedule]:
        return read_schedules(self._sql)

    def get(self, subscription: int) -> StoredSchedule | None:
        return next(iter(read_schedules(self._sql, QUERIES.with_id, id=subscription)), None)


class ScheduleWriter(ScheduleReader):
    def __init__(self, sql: Session, send: Send) -> None:
        super().__init__(sql)
        self._send = send

    def tick_now(self, schedule: StoredSchedule) -> bool:
        """Send an extra tick. Returns False if another has been sent since the schedule was read."""
        return send_ticks(self._sql, self._send, schedule, [schedule.now], schedule.next_at)
