"""What waits for what: parked messages, and the groups, gaps and process instances that are open."""

from datetime import datetime
from typing import Any

import msgspec

from postroad.core.messages.sensitive import masked
from postroad.core.waits import decode_wait
from postroad.operations.access import Access, moment, now, optional_moment
from postroad.operations.reports.counting import STUCK_LIMIT, Budget
from postroad.operations.reports.messages import Log, Message, is_storable
from postroad.patterns.openings import describe
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


class Awaited(msgspec.Struct):
    awaits: str  # such as `suppliers.saved 4`, or `a handler`
    subscription: str
    count: int
    since: datetime
    until: datetime | None  # when the first of them gives up
    first: Message


class Waits(msgspec.Struct):
    awaited: list[Awaited]  # those with the most messages first
    is_cut: bool  # there are more than were counted


class Opening(msgspec.Struct):
    subscription: str
    label: str  # `group`, `gap` or `instance`
    key: str
    opened_at: datetime
    age_seconds: float
    summary: str
    timers: dict[str, str]  # by name, when each is due
    details: dict[str, Any]  # such as `missing`, or an instance's `state`


class Waiting:
    def __init__(self, access: Access) -> None:
        self._access = access

    def messages(self, subscription: str | None = None, limit: int = 100, depth: int = 1) -> Waits:
        with self._access.reading() as sql:
            log, budget = Log(sql), Budget(STUCK_LIMIT * depth)
            rows = sql(
                QUERIES.awaited, ids=log.directory.ids(subscription), limit=budget.limit, groups=limit + 1
            )
            _, is_cut = budget.count(sql, QUERIES.count_awaiting)
            first = {message.number: message for message in log.messages(row[3] for row in rows)}
        awaited = [
            Awaited(
                str(decode_wait(awaits)),
                log.directory.name(id),
                count,
                optional_moment(since) or first[number].accepted_at,
                optional_moment(until),
                first[number],
            )
            for awaits, id, count, number, since, until in rows[:limit]
            if number in first
        ]
        return Waits(awaited, is_cut or len(rows) > limit)

    def openings(
        self, subscription: str | None = None, key: str | None = None, limit: int = 100
    ) -> list[Opening]:
        """The oldest first. `status` has their number."""
        with self._access.reading() as sql:
            log, time = Log(sql), now(sql)
            ids, found = log.directory.ids(subscription), []
            if key is not None:
                for id in ids if is_storable(key) else ():
                    rows = sql(QUERIES.open_with_key, id=id, key=key)
                    found += [(opened, id, key, part, label) for part, label, opened in rows]
            else:
                label, within = "", limit if subscription is None else 10 * STUCK_LIMIT
                while rows := sql(QUERIES.labels, after=label):
                    label = rows[0][0]
                    rows = sql(QUERIES.open, label=label, ids=ids, within=within, limit=limit)
                    found += [(opened, id, key, part, label) for id, key, part, opened in rows]
            # A process may copy a field of any message into its state.
            sensitive, openings = log.masks.all_names(), []
            for opened, id, key, part, label in sorted(found)[:limit]:
                for (value,) in sql(QUERIES.value, id=id, key=key, part=part):
                    details = describe(label, value)
                    shown = details.pop("summary"), details.pop("timers"), masked(details, sensitive)
                    openings.append(
                        Opening(log.directory.name(id), label, key, moment(opened), time - opened, *shown)
                    )
        return openings
