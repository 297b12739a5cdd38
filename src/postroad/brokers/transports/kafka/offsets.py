"""Asks where a service's partitions begin and end, and how far its group has read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaException,
    TopicPartition,
)

from postroad.brokers.protocol import Backlog, Interest, Routes
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merging import Partition
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.topics import Selection, Topics
from postroad.core.messages.topics import REPLY_CHANNELS


def ask(
    request: Callable[..., list[TopicPartition]], asked: list[TopicPartition], timeout: float
) -> list[TopicPartition]:
    answers = request(asked, timeout) if asked else []
    if error := next((each.error for each in answers if each.error), None):
        raise KafkaException(error)
    return answers


class OffsetLookup:
    """A client that fetches nothing, so its requests never queue behind a fetch that waits for records.

    It is a consumer outside the group, which retries while a leader or the coordinator is being elected.
    """

    def __init__(self, settings: Settings, health: Health, group: str) -> None:
        self.client = settings.consumer(Consumer, health.on_error, group)
        self._timeout = settings.timeout

    def at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        """`time` is in milliseconds, or OFFSET_BEGINNING or OFFSET_END."""
        return self._ask(self.client.offsets_for_times, [TopicPartition(*each, time) for each in partitions])

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Negative where the group has committed nothing."""
        return self._ask(self.client.committed, [TopicPartition(*each) for each in partitions])

    def _ask(
        self, request: Callable[..., list[TopicPartition]], asked: list[TopicPartition]
    ) -> dict[Partition, int]:
        return {(each.topic, each.partition): each.offset for each in ask(request, asked, self._timeout)}

    def close(self) -> None:
        with suppress(KafkaException, RuntimeError):  # RuntimeError means that it is closed already.
            self.client.close()


class GroupOffsets:
    """It is also the transport's `Monitor`."""

    def __init__(
        self, settings: Settings, routes: Routes, service: str, interests: Sequence[Interest]
    ) -> None:
        self.health = Health(settings)
        self._settings = settings
        self._topics = Topics(settings, routes)
        self._interests = interests
        self.lookup = OffsetLookup(settings, self.health, settings.group_of(service))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            raise self.health.explain(failure.args[0]) from None

    def partitions(self) -> tuple[Selection, list[Partition]]:
        existing = self.health.topics(self.lookup.client, lambda: self.lookup.client.poll(0))
        selection, shard = self._topics.select(self._interests, existing), self._settings.shard
        return selection, [
            (topic, number)
            for topic in sorted(selection.topics)
            for number in range(existing[topic])
            if not shard
            or shard.owns_partition(number)
            or selection.channels.get(topic, "").startswith(REPLY_CHANNELS)
        ]

    def backlogs(self) -> list[Backlog]:
        with self.explained():
            _, partitions = self.partitions()
            read = self.lookup.committed(partitions)
            starts, ends = (self.lookup.at(partitions, time) for time in (OFFSET_BEGINNING, OFFSET_END))
        lag: Counter[str] = Counter()
        for each in partitions:
            lag[each[0]] += max(0, ends[each] - max(starts[each], read[each]))
        return [Backlog(*each) for each in lag.items()]

    def close(self) -> None:
        self.lookup.close()
