"""Fetches all the partitions of some topics, for the one member of a group that merges them."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merging import Merge, Partition
from postroad.brokers.transports.kafka.offsets import OffsetLookup
from postroad.brokers.transports.kafka.records import Losses
from postroad.brokers.transports.kafka.settings import Settings

_MAX_BUFFERED = 64 * 1024 * 1024  # bytes, shared among the partitions
_RECORD_OVERHEAD = 400  # bytes
_FETCH_SIZE = 2000  # records


class MergedReader:
    """It does not join the group. For intake it starts at the group's offsets, and the member commits."""

    def __init__(
        self,
        settings: Settings,
        health: Health,
        group: str,
        starts: Mapping[Partition, int],
        losses: Losses | None = None,
    ) -> None:
        self.partitions = partitions = list(starts)
        self._losses = losses
        self._health = health
        self._merge = Merge[Any](partitions)
        self._paused: set[Partition] = set()
        self._lookup = OffsetLookup(settings, health, group)
        self.consumer = settings.consumer(Consumer, health.on_error, group)
        self.consumer.assign([TopicPartition(*each, offset) for each, offset in starts.items()])

    def take(self, limit: int, timeout: float) -> list[Any]:
        merge, deadline = self._merge, time.monotonic() + timeout
        while len(taken := merge.take(limit)) == 0:
            if not (merge.is_empty or merge.is_behind):
                self._look_up_ends()
            elif not self._fetch(max(0.0, deadline - time.monotonic())) and time.monotonic() >= deadline:
                break
        return taken

    def is_drained(self) -> bool:
        self._look_up_ends()
        return self._merge.is_empty and not self._merge.is_behind

    def positions(self) -> dict[Partition, int]:
        """For each partition, the offset below which all has been taken. It is 0 until that is known."""
        return {
            partition: buffer.records[0][1] if buffer.records else buffer.position
            for partition, buffer in self._merge.buffers.items()
        }

    def has_passed(self, offsets: Mapping[Partition, int]) -> bool:
        """Whether all the records below these offsets have been taken."""
        return all(position >= offsets[partition] for partition, position in self.positions().items())

    def close(self) -> None:
        self._lookup.close()
        with suppress(KafkaException):
            self.consumer.close()

    def _fetch(self, timeout: float) -> bool:
        self._limit_buffers()
        records: list[Any] = self.consumer.consume(1, timeout)
        records += self.consumer.consume(_FETCH_SIZE, 0) if records else []
        for record in records:
            partition, error = (record.topic(), record.partition()), record.error()
            if error is None:
                size = len(record) + _RECORD_OVERHEAD
                self._merge.add(partition, record.offset(), record.timestamp()[1], size, record)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._merge.reach(partition, record.offset())
            else:
                raise self._health.explain(error)
            if self._losses:
                self._losses.observe(self.consumer, partition, record.offset(), is_record=error is None)
        return bool(records)

    def _limit_buffers(self) -> None:
        share = _MAX_BUFFERED // len(self.partitions)
        full = {
            partition
            for partition, buffer in self._merge.buffers.items()
            if buffer.size > (share // 2 if partition in self._paused else share)
        }
        for change, partitions in (
            (self.consumer.pause, full - self._paused),
            (self.consumer.resume, self._paused - full),
        ):
            if partitions:
                change([TopicPartition(*each) for each in partitions])
        self._paused = full

    def _look_up_ends(self) -> None:
        self._merge.set_ends(self._lookup.at(self.partitions, OFFSET_END))
