"""One claim: bring the subscription's queue up to date, then take from its head."""

import math
import sqlite3
from itertools import starmap

import msgspec

from postroad.core.messages.delivery import Delivery
from postroad.core.runs.settlement import Statistics
from postroad.stores.protocol import LOOKAHEAD, RATE_BURST
from postroad.stores.sql import DELIVERY_COLUMNS, Queries, json_text
from postroad.stores.sqlite import enqueue

QUERIES = Queries(__file__)
_DELIVERIES = f"select {DELIVERY_COLUMNS} from ({QUERIES.deliveries}) as claimed"

_ADOPTION_STEP = 10_000


class Claim:
    def __init__(self, db: sqlite3.Connection, now: float, subscription: int) -> None:
        self._db = db
        self._now = now
        self._subscription = subscription

    def take(
        self, worker: int, token: int, batches: int, size: int, max_bytes: int, max_body: int
    ) -> list[Delivery]:
        has_adopted_all = self._adopt()
        freed = self._apply_unblocks() | self._promote()
        any_held, any_holding = self._db.execute(QUERIES.obstacles, [self._subscription]).fetchone()
        if any_held:
            self._release(freed, batches * size, size)

        limits = self._db.execute(QUERIES.limits, [self._subscription]).fetchone()
        if limits is None or not has_adopted_all:
            return []
        concurrency, rate, next_run_at = limits
        if concurrency is not None:
            running = self._db.execute(QUERIES.count_running, [self._subscription]).fetchone()[0]
            batches = min(batches, concurrency - running)
        wanted = batches * size
        if rate is not None:
            next_run_at = max(next_run_at, self._now - RATE_BURST)
            wanted = min(wanted, math.floor((self._now - next_run_at) * rate) + 1)
        if wanted <= 0:
            return []

        picked = self._pick(wanted, any_held or any_holding, max_bytes, max_body)
        claimed = self._mark_running(picked, worker, token, batches, size)
        if rate is not None and claimed:
            self._db.execute(QUERIES.spend_rate, [next_run_at + len(claimed) / rate, self._subscription])
        rows = self._db.execute(_DELIVERIES, [self._subscription, json_text(claimed), self._now])
        return list(starmap(Delivery, rows))

    def _adopt(self) -> bool:
        """Take commands that were sent before this subscription existed. Returns whether none is left."""
        rows = self._db.execute(QUERIES.unadopted, [self._subscription, _ADOPTION_STEP]).fetchall()
        self._db.executemany(QUERIES.adopt, [(self._subscription, *row) for row in rows])
        return len(rows) < _ADOPTION_STEP

    def _apply_unblocks(self) -> set[str | None]:
        """Act on what earlier commits have recorded, and return the keys that may have come free."""
        freed: set[str | None] = set()
        for keys, handled_types, statistics in self._db.execute(
            QUERIES.take_unblocks, [self._subscription]
        ).fetchall():
            freed.update(msgspec.json.decode(keys))
            if handled_types and self._db.execute(QUERIES.anyone_waits, [handled_types]).fetchall():
                self._db.executemany(
                    QUERIES.request_unblock, self._db.execute(QUERIES.wake, [handled_types, keys]).fetchall()
                )
            if statistics:
                self._count(msgspec.json.decode(statistics, type=Statistics))
        return freed

    def _count(self, statistics: Statistics) -> None:
        place = {"subscription": self._subscription, "minute": self._now // 60}
        self._db.execute(QUERIES.add_statistics, place | msgspec.structs.asdict(statistics))
        if statistics.unspent:
            self._db.execute(QUERIES.refund, [statistics.unspent, self._subscription])

    def _promote(self) -> set[str | None]:
        """Make ready what has come due, and return its keys."""
        due = self._db.execute(QUERIES.due, [self._subscription, self._now]).fetchall()
        if due:
            [(last,)] = self._db.execute(enqueue.QUERIES.take_numbers, [len(due)])
            places = [
                (at_the_end if state == "scheduled" else position, message, self._subscription)
                for at_the_end, (message, state, position, _) in enumerate(due, last - len(due) + 1)
            ]
            self._db.executemany(QUERIES.promote, places)
        return {key for *_, key in due}

    def _release(self, freed: set[str | None], capacity: int, size: int) -> None:
        keys = self._db.execute(QUERIES.releasable, [self._subscription, json_text(freed)]).fetchall()
        per_key = max(1, min(size, capacity // max(1, len(keys))))
        self._db.executemany(QUERIES.release, [(self._subscription, key, per_key) for (key,) in keys])

    def _pick(
        self, wanted: int, any_obstacle: bool, max_bytes: int, max_body: int
    ) -> list[tuple[int, str | None]]:
        """The first messages whose keys are free. Those passed over on the way are held."""
        picked: list[tuple[int, str | None]] = []
        passed: list[int] = []
        total = 0
        asked = {
            "subscription": self._subscription,
            "any_obstacle": any_obstacle,
            "length": wanted + LOOKAHEAD,
        }
        head = self._db.execute(QUERIES.head_of_queue, asked)
        for blocked, message, key, size, has_crashed in head:
            if blocked:
                passed.append(message)
                continue
            total += size
            if size > max_body or (picked and (has_crashed or total > max_bytes)):
                break
            picked.append((message, key))
            if has_crashed or len(picked) == wanted:
                break
        head.close()
        if passed:
            self._db.execute(QUERIES.hold, [self._subscription, json_text(passed)])
        return picked

    def _mark_running(
        self, picked: list[tuple[int, str | None]], worker: int, token: int, batches: int, size: int
    ) -> list[int]:
        """Divide the keys among the batches, and return the messages claimed, in order."""
        groups = [[message for message, _ in picked]]
        if batches > 1:
            by_key: dict[str | int, list[int]] = {}
            for message, key in picked:
                by_key.setdefault(message if key is None else key, []).append(message)
            runs = [run[:size] for run in by_key.values()]
            groups = [
                [each for run in runs[number::batches] for each in run]
                for number in range(min(batches, len(runs)))
            ]
        self._db.executemany(
            QUERIES.run,
            [
                (worker, claim, self._subscription, json_text(batch))
                for claim, batch in enumerate(groups, token)
            ],
        )
        claimed = {message for batch in groups for message in batch}
        return [message for message, _ in picked if message in claimed]
