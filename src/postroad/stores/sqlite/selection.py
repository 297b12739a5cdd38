"""Chooses messages from the heads of the subqueues whose turn it is, and divides them among batches."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from operator import itemgetter

from postroad.stores.protocol import ClaimRequest
from postroad.stores.queues.scheduling import HOT_MESSAGES, HOT_WINDOW, MIN_RESUMED_KEYS, NEW, QUANTUM
from postroad.stores.sql import Queries, json_text
from postroad.stores.sqlite.subqueues import Queue, Subqueue

QUERIES = Queries(__file__)


Row = tuple[int, str | None, str, int, int]  # a message, its key, tenant, size and crash count


def hot_keys(queue: Queue, subqueue: Subqueue) -> set[str]:
    rows = queue.run(QUERIES.hot_keys, **subqueue._asdict(), window=HOT_WINDOW, least=HOT_MESSAGES)
    return {key for (key,) in rows}


class Selection:
    """What to claim from some subqueues, in order, and which blocked messages to hold.

    A message that is ready only stands for its key: the key's first messages are what is claimed, wherever
    they are. With `is_fifo` the one subqueue has them all in order, so they need not be looked up.
    """

    def __init__(
        self,
        queue: Queue,
        request: ClaimRequest,
        picked: list[Subqueue],
        quota: int,
        horizon: float,
        hot: set[str],
    ) -> None:
        self._queue = queue
        self._request = request
        self._picked = picked
        self._quota = quota
        self._horizon = horizon
        self._hot = hot
        self.candidates: list[tuple[int, Row]] = []  # each with the index of the subqueue that it stands in
        self.blocked: list[Row] = []

    def read(self, length: int, is_fifo: bool) -> bool:
        """Returns False if the index by key has to catch up first."""
        queue, quota = self._queue, self._quota
        resumed_length = max(quota // QUANTUM, min(quota, MIN_RESUMED_KEYS))
        extents = [
            (queue.id, *each, length if each.origin == NEW else resumed_length) for each in self._picked
        ]
        heads = [queue.db.execute(QUERIES.head, (*each, self._horizon)).fetchall() for each in extents]
        rows = [(index, row) for nth in zip_longest(*heads) for index, row in enumerate(nth) if row]
        self.blocked = []
        if busy := self._keys_in_use(rows):
            self.blocked = [row for _, row in rows if busy.get(row[1])]
            rows = [each for each in rows if each[1][1] not in busy]
        if self.blocked or not is_fifo:
            needed = max(queue.db.execute(QUERIES.last_with_key, each).fetchone()[0] for each in extents)
            if not queue.index_by_key(needed):
                return False
        self.candidates = rows if is_fifo else self._first_of_their_keys(rows)
        return True

    def _keys_in_use(self, rows: list[tuple[int, Row]]) -> dict[str | None, bool]:
        """For each, whether its messages are to be held."""
        queue, looks_ahead = self._queue, self._request.looks_ahead
        in_use = {key: looks_ahead or key in self._hot for (key,) in queue.run(QUERIES.running_keys)}
        if queue.run(QUERIES.any_blocked).fetchone():
            keys = json_text({row[1] for _, row in rows})
            in_use.update((key, True) for (key,) in queue.run(QUERIES.blocked_keys, keys=keys))
        return in_use

    def _first_of_their_keys(self, rows: list[tuple[int, Row]]) -> list[tuple[int, Row]]:
        ranked = [(place, index, row) for place, (index, row) in enumerate(rows) if row[1] is None]
        places: dict[str, list[int]] = {}
        for place, (_, row) in enumerate(rows):
            if row[1] is not None:
                places.setdefault(row[1], []).append(place)
        hot = self._hot | {row[1] for index, row in rows if self._picked[index].origin != NEW}
        hot_in = Counter(rows[of_key[0]][0] for key, of_key in places.items() if key in hot)
        for key, of_key in places.items():
            index, in_head = rows[of_key[0]][0], [rows[place][1] for place in of_key]
            if key in hot:
                share, stride = (
                    max(1, min(self._request.size, self._quota // hot_in[index])),
                    len(self._picked),
                )
                of_key = list(range(of_key[0], of_key[0] + share * stride, stride))
            firsts = self._firsts(key, len(of_key), in_head)
            ranked += [(place, index, row) for place, row in zip(of_key, firsts, strict=False)]
            if firsts != in_head:
                self.blocked += set(in_head).difference(firsts)
        return [(index, row) for _, index, row in sorted(ranked, key=itemgetter(0))]

    def _firsts(self, key: str, count: int, in_head: list[Row]) -> list[Row]:
        """A key's first messages, if it is the turn of the very first, and for as long as they may run."""
        queue, firsts = self._queue, list[Row]()
        upto = min(self._horizon, queue.state.indexed_upto)
        has_tenant_limit = queue.limits.tenant_rate or queue.limits.tenant_concurrency
        for found in queue.db.execute(QUERIES.of_key, (queue.id, key, upto, count)).fetchall():
            row, priority = found[:-1], found[-1]
            if priority < self._picked[0].priority or (not firsts and row not in in_head):
                break
            if has_tenant_limit and firsts and row[2] != firsts[0][2]:
                break
            firsts.append(row)
        return firsts

    def fitting(self, wanted: int) -> list[tuple[int, Row]]:
        """The first candidates, within the limits on bytes. One that was in a crash is claimed alone."""
        total, request = 0, self._request
        for count, (_, (_, _, _, size, crash_count)) in enumerate(self.candidates[:wanted]):
            total += size
            if size > request.max_body or (count and (crash_count or total > request.max_bytes)):
                return self.candidates[:count]
            if crash_count:
                return self.candidates[:1]
        return self.candidates[:wanted]


def divide_into_batches(
    queue: Queue, rows: list[Row], batches: int, size: int, in_use: Mapping[str, int]
) -> list[list[Row]]:
    """Divide messages among batches, and leave out those that a limit does not allow.

    All of a key's messages are in one batch, and a tenant's are in no more batches than it has free slots.
    `in_use` says how many batches each tenant has running.
    """
    concurrency, rate = queue.limits.tenant_concurrency, queue.limits.tenant_rate
    if batches == 1 and not concurrency and not rate:
        return [rows] if rows else []
    units: dict[object, list[Row]] = {}  # what goes into one batch together
    slots: dict[str, dict[str | int, int]] = {}
    allowed: dict[str, int] = {}
    for row in rows:
        message, key, tenant, _, _ = row
        name = message if key is None else key
        if concurrency:
            of_tenant = slots.setdefault(tenant, {})
            slot = of_tenant.setdefault(name, len(of_tenant) % (concurrency - in_use.get(tenant, 0)))
        unit = units.setdefault((tenant, slot) if concurrency else name, [])
        if rate and tenant not in allowed:
            allowed[tenant] = 1 + math.floor(rate * (queue.clock - queue.tenant_next_run_at(tenant)))
        if len(unit) < size and allowed.get(tenant, 1) > 0:
            unit.append(row)
            if rate:
                allowed[tenant] -= 1
    filled = [unit for unit in units.values() if unit]
    return [[row for unit in filled[n::batches] for row in unit] for n in range(min(batches, len(filled)))]
