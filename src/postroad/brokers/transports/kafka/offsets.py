"""Asks where a service's partitions begin and end, and how far its group has read."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaException,
    TopicPartition,
    admin,
)

from postroad.brokers.protocol import Backlog, Interest, Routes
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merging import Partition
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.topics import Selection, Topics
from postroad.core.messages.topics import REPLY_CHANNELS

OFFSET_SPEC: Any = admin.OffsetSpec  # type: ignore[attr-defined]
EARLIEST, LATEST = OFFSET_SPEC.earliest(), OFFSET_SPEC.latest()


def offsets(
    client: admin.AdminClient, settings: Settings, partitions: Collection[Partition], spec: Any
) -> dict[Partition, int]:
    if not partitions:
        return {}
    asked = client.list_offsets(
        {TopicPartition(*each): spec for each in partitions},
        isolation_level=IsolationLevel.READ_COMMITTED,
        request_timeout=settings.timeout,
    )
    return {(each.topic, each.partition): answer.result().offset for each, answer in asked.items()}


class GroupOffsets:
    """It is also the transport's `Monitor`."""

    def __init__(
        self, settings: Settings, routes: Routes, service: str, interests: Sequence[Interest]
    ) -> None:
        self.health = Health(settings)
        self._settings = settings
        self._topics = Topics(settings, routes)
        self._group = settings.group_of(service)
        self._interests = interests
        self._admin = settings.admin(admin.AdminClient, self.health.on_error)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            raise self.health.explain(failure.args[0]) from None

    def partitions(self) -> tuple[Selection, list[Partition]]:
        existing = self.health.topics(self._admin, lambda: self._admin.poll(0))
        selection, shard = self._topics.select(self._interests, existing), self._settings.shard
        return selection, [
            (topic, number)
            for topic in sorted(selection.topics)
            for number in range(existing[topic])
            if not shard
            or shard.owns_partition(number)
            or selection.channels.get(topic, "").startswith(REPLY_CHANNELS)
        ]

    def at(self, partitions: Collection[Partition], spec: Any) -> dict[Partition, int]:
        return offsets(self._admin, self._settings, partitions, spec)

    def committed(self) -> dict[Partition, int]:
        request = [ConsumerGroupTopicPartitions(self._group)]
        [answer] = self._admin.list_consumer_group_offsets(
            request, request_timeout=self._settings.timeout
        ).values()
        return {(each.topic, each.partition): each.offset for each in answer.result().topic_partitions}

    def backlogs(self) -> list[Backlog]:
        with self.explained():
            _, partitions = self.partitions()
            read, starts, ends = self.committed(), self.at(partitions, EARLIEST), self.at(partitions, LATEST)
        lag: Counter[str] = Counter()
        for each in partitions:
            lag[each[0]] += max(0, ends[each] - max(starts[each], read.get(each, 0)))
        return [Backlog(*each) for each in lag.items()]

    def close(self) -> None:
        pass  # The client closes when it is no longer referred to.
