"""Acts on dead letters. Only a letter that is still dead changes, so each changes once."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import msgspec

from postroad.operations.access import Access, Refused
from postroad.operations.controls.actions import Recording
from postroad.operations.dead.dry_run import DryRun, dry_run
from postroad.operations.dead.editing import Edited, Editor
from postroad.operations.dead.selection import STEP, Row, Scan, Selection
from postroad.patterns.aggregator import CLOSED, OPEN, read_group
from postroad.patterns.stateful import TIMER
from postroad.stores.queues.workers import request_unblock
from postroad.stores.sql import Queries, Session
from postroad.worker.application import Application

QUERIES = Queries(__file__)

# A conflict's id has had its effect already, and an expired message was not meant to run late.
RETRIED_ONLY_BY_NAME = ("conflict", "expired")

_POLL = 0.05


class ActionResult(msgspec.Struct):
    count: int = 0
    left_out: dict[str, int] = {}  # by reason


class Progress(msgspec.Struct):
    """Of a paced retry. Letters that wait or are held count as neither handled nor failed."""

    retried: int = 0
    handled: int = 0
    failed: int = 0
    left_out: dict[str, int] = {}
    stopped: Literal["failures", "stalled"] | None = None


class Mending:
    def __init__(self, access: Access) -> None:
        self._access = access

    def retry(self, selection: Selection) -> ActionResult:
        """Conflicts and expired letters are left out, unless named by id, reason or group."""
        done, recording = ActionResult(left_out=Counter()), self._recording("retry", selection)
        for step in self._retriable(selection, done.left_out):
            done.count += len(self._change(QUERIES.revive, step, recording))
        return done

    def discard(self, selection: Selection) -> ActionResult:
        """With a group's timeout goes the group, which nothing else would ever close."""
        recording = self._recording("discard", selection)
        steps = Scan(self._access, selection).steps()
        return ActionResult(sum(len(self._change(QUERIES.discard, step, recording)) for step in steps))

    def edit(self, id: str, body: bytes) -> Edited:
        """It stays dead, under a new ref. A mask left in the body keeps the value that it stands for."""
        selection = Selection(ids=(id,))
        row = Scan(self._access, selection).one()
        with self._access.writing() as sql:
            return Editor(self._access, sql).edit(row, body, self._recording("edit", selection))

    def dry_run(self, app: Application, id: str, body: bytes | None = None) -> DryRun:
        """Show `dry_run.WARNING` first. `app` is `bus.application()`, and `body` tries an edit out."""
        return dry_run(self._access, app, Scan(self._access, Selection(ids=(id,))).one(), body)

    def paced(
        self, selection: Selection, rate: float, max_failures: int = 3, patience: float = 60.0
    ) -> Iterator[Progress]:
        """Retry up to `rate` letters a second while it is iterated, and watch what becomes of them.

        It stops after `max_failures`, or when workers have settled none for `patience` seconds.
        """
        if not rate > 0 or max_failures < 1:
            raise Refused("a paced retry needs a rate above 0, and must allow at least one failure")
        progress = Progress(left_out=Counter())
        recording = self._recording("retry", selection, f" at {rate:g} a second")
        rows = (row for step in self._retriable(selection, progress.left_out) for row in step)
        upcoming, under_way = next(rows, None), list[Row]()
        next_at = last_news = time.monotonic()
        while (upcoming or under_way) and not progress.stopped:
            now = time.monotonic()
            next_at = max(next_at, now - 2 * _POLL)
            # Trust is earned: no more are at risk than have succeeded, beyond the failures allowed.
            room = min(STEP, max_failures - progress.failed + progress.handled) - len(under_way)
            if upcoming and (size := min(room, int((now - next_at) * rate + 1))) > 0 and now >= next_at:
                step = [upcoming, *islice(rows, size - 1)]
                upcoming, next_at = next(rows, None), next_at + len(step) / rate
                revived = self._change(QUERIES.revive, step, recording)
                progress.retried += len(revived)
                last_news = last_news if under_way else now
                under_way += revived
            time.sleep(_POLL)
            still = self._watch(under_way, progress)
            last_news, under_way = now if len(still) < len(under_way) else last_news, still
            if progress.failed >= max_failures:
                progress.stopped = "failures"
            elif under_way and now - last_news > patience:
                progress.stopped = "stalled"
            yield progress
        yield progress

    def _watch(self, under_way: list[Row], progress: Progress) -> list[Row]:
        """Count the letters that have come to something, and return the rest."""
        with self._access.reading() as sql:
            found = sql(QUERIES.progress, messages=[0, *(row.message for row in under_way)])
        standing = {(message, id): (state, attempts) for message, id, state, attempts in found}
        still = []
        for row in under_way:
            state, attempts = standing.get((row.message, row.subscription), (None, 0))
            if state is None:
                progress.handled += 1
            elif state == "dead" or attempts:
                progress.failed += 1
            elif state in ("ready", "running", "retrying"):
                still.append(row)
        return still

    def _recording(self, verb: str, selection: Selection, manner: str = "") -> Recording:
        return Recording(self._access.operator, verb, f"{selection}{manner}")

    def _retriable(self, selection: Selection, left_out: dict[str, int]) -> Iterator[list[Row]]:
        spared = () if selection.ids or selection.reason or selection.group else RETRIED_ONLY_BY_NAME
        for step in Scan(self._access, selection).steps():
            for row in step:
                if row.reason in spared:
                    left_out[row.reason] += 1
            if rows := [row for row in step if row.reason not in spared]:
                yield rows

    def _change(self, query: str, rows: list[Row], recording: Recording) -> list[Row]:
        changed: set[tuple[int, int]] = set()
        with self._access.writing() as sql:
            for id in sorted({row.subscription for row in rows}):
                asked = [row.message for row in rows if row.subscription == id]
                found = sql(query, subscription=id, messages=asked)
                request_unblock(sql, [(id, key) for _, key in found])
                messages = [message for message, _ in found]
                recording.touch(sql, id, messages)
                changed.update((message, id) for message in messages)
                if messages and query == QUERIES.discard:
                    _close_groups(sql, id, messages)
        return [row for row in rows if (row.message, row.subscription) in changed]


def _close_groups(sql: Session, subscription: int, discarded: list[int]) -> None:
    timed = sql(QUERIES.timed_groups, subscription=subscription, messages=discarded, open=OPEN, timer=TIMER)
    for timer, key, group in timed:
        if read_group(group).timer == timer:
            sql(QUERIES.forget_group, subscription=subscription, key=key)
            sql(QUERIES.close_group, subscription=subscription, key=key, closed=CLOSED, value=b"discarded")
