"""Reads topics again from their start, merged, without touching the group's offsets."""

from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END

from postroad.brokers.protocol import Interest, Received, Routes
from postroad.brokers.transports.kafka.merged_reader import MergedReader
from postroad.brokers.transports.kafka.offsets import GroupOffsets
from postroad.brokers.transports.kafka.records import received_from
from postroad.brokers.transports.kafka.settings import Settings

_FETCH_TIMEOUT = 0.2  # seconds


class KafkaHistory:
    def __init__(
        self, settings: Settings, routes: Routes, service: str, interests: Sequence[Interest], since: float
    ) -> None:
        group = self._group = GroupOffsets(settings, routes, service, interests)
        with closing(group), group.explained():
            self._selection, partitions = group.partitions()
            self._committed, ends = (
                group.lookup.committed(partitions),
                group.lookup.at(partitions, OFFSET_END),
            )
            if settings.starts_at_end:  # Intake will never read what is there, in a partition with no offset.
                self._committed = {it: ends[it] if at < 0 else at for it, at in self._committed.items()}
            starts = group.lookup.at(partitions, int(since * 1000) if since > 0 else OFFSET_BEGINNING)
            starts = {each: offset for each, offset in starts.items() if 0 <= offset < ends[each]}
            self._ends = {each: ends[each] for each in starts}
            self.size = sum(ends[each] - offset for each, offset in starts.items())
            self._reader = (
                MergedReader(settings, group.health, settings.group_of(service), starts) if starts else None
            )

    def read(self, limit: int) -> list[tuple[Received, bool]] | None:
        if self._reader is None or self._reader.has_passed(self._ends):
            return None
        with self._group.explained():
            records = self._reader.take(limit, _FETCH_TIMEOUT)
            self._group.health.check()
        found = []
        for record in records:
            partition, offset = (record.topic(), record.partition()), record.offset()
            if offset < self._ends[partition] and (received := received_from(record, self._selection)):
                found.append((received, offset < self._committed[partition]))
        return found

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
