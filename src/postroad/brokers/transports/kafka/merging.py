"""Reads several topics as one, in which each key has the order that it was published in.

A relay publishes a key's message only after the one before is confirmed, and in a later millisecond. So the
earlier message, and all that lie before it in its partition, have lower timestamps than the later one. Always
taking the lowest of the partitions' first records therefore keeps the key's order. A partition with no record
at hand may have an earlier one on its way, so it must first be known to have been read to its end.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

Partition: TypeAlias = tuple[str, int]
Record = TypeVar("Record")


class _Buffer:
    def __init__(self) -> None:
        self.records: deque[tuple[int, int, int, Any]] = deque()  # timestamp, offset, size and the record
        self.size = 0
        self.position = 0  # all below this offset has been fetched
        self.end: int | None = None  # the partition's end, at the latest look
        self.older_than_look = 0  # all below this offset was published before that look began


class Merge(Generic[Record]):
    """The logic alone. Its caller fetches the records, and looks up the partitions' ends."""

    def __init__(self, partitions: Iterable[Partition]) -> None:
        self.buffers = {each: _Buffer() for each in partitions}

    def add(self, partition: Partition, offset: int, timestamp: int, size: int, record: Record) -> None:
        buffer = self.buffers[partition]
        buffer.records.append((timestamp, offset, size, record))
        buffer.size += size
        buffer.position = offset + 1

    def reach(self, partition: Partition, offset: int) -> None:
        """Note that nothing more will come below an offset. Offsets have gaps, also at the end."""
        self.buffers[partition].position = max(self.buffers[partition].position, offset)

    def set_ends(self, ends: Mapping[Partition, int]) -> None:
        """The ends must have been asked for after the latest `add`."""
        for partition, buffer in self.buffers.items():
            buffer.older_than_look = max(buffer.end or 0, buffer.position)
            buffer.end = ends[partition]

    @property
    def is_empty(self) -> bool:
        return not any(each.records for each in self.buffers.values())

    @property
    def is_behind(self) -> bool:
        """Whether nothing can be taken until more has been fetched."""
        return any(map(_is_behind, self.buffers.values()))

    def take(self, limit: int) -> list[Record]:
        """The next records. If there are none though it is neither empty nor behind, it needs `set_ends`."""
        heads = [(each.records[0][0], partition) for partition, each in self.buffers.items() if each.records]
        heapq.heapify(heads)
        taken: list[Record] = []
        is_behind = self.is_behind
        while heads and not is_behind and len(taken) < limit:
            buffer = self.buffers[partition := heads[0][1]]
            if len(heads) < len(self.buffers) and buffer.records[0][1] >= buffer.older_than_look:
                break
            _, _, size, record = buffer.records.popleft()
            buffer.size -= size
            taken.append(record)
            if buffer.records:
                heapq.heapreplace(heads, (buffer.records[0][0], partition))
            else:
                heapq.heappop(heads)
                is_behind = _is_behind(buffer)
        return taken


def _is_behind(buffer: _Buffer) -> bool:
    return not buffer.records and buffer.position < (buffer.end or 0)
