"""Fetches all the partitions of some topics, for the one member of a group that merges them."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition, admin

from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merging import Merge, Partition
from postroad.brokers.transports.kafka.settings import Settings

_MAX_BUFFERED = 64 * 1024 * 1024  # bytes, shared among the partitions
_RECORD_OVERHEAD = 400  # bytes
_FETCH_SIZE = 2000  # records
_LATEST = admin.OffsetSpec.latest()  # type: ignore[attr-defined,no-untyped-call]


class MergedReader:
    """It does not join the group. It starts at the group's offsets, and the member commits for it."""

    def __init__(
        self, settings: Settings, health: Health, group: str, partitions: Collection[Partition]
    ) -> None:
        self.partitions = partitions
        self._settings = settings
        self._health = health
        self._merge = Merge[Any](partitions)
        self._paused: set[Partition] = set()
        self._admin = settings.admin(admin.AdminClient, health.on_error)
        self.consumer = settings.consumer(Consumer, health.on_error, group)
        self.consumer.assign([TopicPartition(*each) for each in partitions])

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

    def close(self) -> None:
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
        asked = self._admin.list_offsets(
            {TopicPartition(*each): _LATEST for each in self.partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=self._settings.timeout,
        )
        self._merge.set_ends(
            {(each.topic, each.partition): end.result().offset for each, end in asked.items()}
        )
