"""Finds the dead letters that an operator means."""

import hashlib
import heapq
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, starmap
from typing import NamedTuple, get_args

import msgspec

from postroad.core.messages.alerts import letter_ref
from postroad.core.runs.delivery import Reason
from postroad.operations.access import Access, Directory, NotFound, Refused
from postroad.operations.reports.messages import Log, is_storable
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

STEP = 500
_REF = re.compile(r"@(\d{1,18})\.(\d{1,9})")
_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|[\w.-]*\d[\w.:-]*)""")


class Selection(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Dead letters that meet every condition given. With none, all of them."""

    ids: tuple[str, ...] = ()  # message ids, or refs
    subscription: str | None = None
    reason: str | None = None
    group: str | None = None
    channel: str | None = None
    key: str | None = None
    error: str | None = None  # a part of it, in any letter case
    since: datetime | None = None  # when it died
    until: datetime | None = None

    def __str__(self) -> str:
        given = msgspec.to_builtins(self)
        return (
            " ".join([*given.pop("ids", ()), *(f"{name}={value}" for name, value in given.items())]) or "all"
        )


class Row(NamedTuple):
    position: int
    subscription: int
    message: int
    reason: str
    error: str
    attempts: int
    key: str | None
    holds: bool
    died_at: float

    @property
    def ref(self) -> str:
        return letter_ref(self.message, self.subscription)

    @property
    def group(self) -> str:
        digest = hashlib.sha256(cause_of(self.error).encode()).hexdigest()[:8]
        return f"{self.subscription}-{self.reason}-{digest}"


def cause_of(error: str) -> str:
    """An error's first line without its numbers and quoted values, which differ from letter to letter."""
    return _PARTICULARS.sub("…", error[:200].partition("\n")[0])


def lines(sql: Session, subscriptions: list[int]) -> list[tuple[int, str]]:
    """Each subscription with each reason for which it has dead letters. The index is in that order."""
    found = []
    for id in subscriptions:
        reason = ""
        while rows := sql(QUERIES.reasons, id=id, after=reason):
            reason = rows[0][0]
            found.append((id, reason))
    return found


class Scan:
    """Walks a selection in the order of the line, a step at a time, holding no connection in between."""

    def __init__(self, access: Access, selection: Selection) -> None:
        if selection.reason not in (None, *get_args(Reason)):
            raise Refused(f"{selection.reason!r} is no reason: choose from {', '.join(get_args(Reason))}")
        if not is_storable(selection.channel or ""):
            raise Refused(f"{selection.channel!r} is no channel name")
        self._access = access
        self._selection = selection
        with access.reading() as sql:
            self._subscriptions = Directory(sql).ids(selection.subscription)

    def steps(self) -> Iterator[list[Row]]:
        """Oldest first, so that each key's letters keep their order."""
        candidates = iter(self._named()) if self._selection.ids else self.candidates()
        while step := list(islice(candidates, STEP)):
            if matching := self.matching(step):
                yield matching

    def one(self) -> Row:
        rows = list(islice((row for step in self.steps() for row in step), 10))
        if len(rows) > 1:
            raise self._ambiguous(str(self._selection), rows)
        if not rows:
            raise NotFound(f"no dead letter matches {self._selection}")
        return rows[0]

    def candidates(
        self, newest_first: bool = False, after: tuple[int, int] | None = None, step: int = STEP
    ) -> Iterator[Row]:
        """The letters of the lines that may match, past a position and subscription."""
        with self._access.reading() as sql:
            wanted = [
                (id, reason)
                for id, reason in lines(sql, self._subscriptions)
                if self._selection.reason in (None, reason)
                and (self._selection.group or f"{id}-{reason}-").startswith(f"{id}-{reason}-")
            ]
        position, subscription = after or ((2**62, 0) if newest_first else (0, 0))
        sign = -1 if newest_first else 1
        # An event has one position in every line, so the later lines have yet to give that one.
        starts = [position - sign if sign * (id - subscription) > 0 else position for id, _ in wanted]
        query = QUERIES.newest if newest_first else QUERIES.oldest
        walks = [self._walk(query, *line, start, step) for line, start in zip(wanted, starts, strict=True)]
        return heapq.merge(*walks, reverse=newest_first)

    def _walk(self, query: str, id: int, reason: str, position: int, step: int) -> Iterator[Row]:
        while True:
            with self._access.reading() as sql:
                rows = list(starmap(Row, sql(query, id=id, reason=reason, position=position, limit=step)))
            yield from rows
            if len(rows) < step:
                return
            position, step = rows[-1].position, STEP

    def matching(self, rows: list[Row]) -> list[Row]:
        asked = self._selection
        rows = [
            row
            for row in rows
            if row.subscription in self._subscriptions
            and asked.reason in (None, row.reason)
            and asked.key in (None, row.key)
            and (asked.error is None or asked.error.lower() in row.error.lower())
            and (asked.since is None or row.died_at >= asked.since.timestamp())
            and (asked.until is None or row.died_at <= asked.until.timestamp())
            and (asked.group is None or asked.group == row.group)
        ]
        if asked.channel is None or not rows:
            return rows
        with self._access.reading() as sql:
            found = sql(QUERIES.on_channel, messages=[row.message for row in rows], channel=asked.channel)
        on_channel = {seq for (seq,) in found}
        return [row for row in rows if row.message in on_channel]

    def _named(self) -> list[Row]:
        named: set[Row] = set()
        for id in self._selection.ids:
            rows = self.matching(self._with_id(id))
            if not rows:
                raise NotFound(f"{id} is not a dead letter: `postroad trace` shows what became of a message")
            # Say a failed payment and its conflict. To retry both would be to pay twice.
            if len({row.message for row in rows}) > 1:
                raise self._ambiguous(id, rows)
            named.update(rows)
        return sorted(named)

    def _with_id(self, id: str) -> list[Row]:
        with self._access.reading() as sql:
            ref = _REF.fullmatch(id)
            numbers = [int(ref[1])] if ref else Log(sql).with_id(id)
            rows = list(starmap(Row, sql(QUERIES.of_messages, messages=numbers or [0])))
        return [row for row in rows if not ref or row.ref == id]

    def _ambiguous(self, asked: str, rows: list[Row]) -> Refused:
        with self._access.reading() as sql:
            directory = Directory(sql)
        choices = ", ".join(
            f"{row.ref} ({directory.name(row.subscription)}, {row.reason})" for row in rows[:10]
        )
        return Refused(f"{asked} names several dead letters: give one of {choices}")
