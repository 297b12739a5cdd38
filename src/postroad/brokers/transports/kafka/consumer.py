"""One member of a service's consumer group. Only `acknowledge` commits offsets."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from postroad.brokers import wire
from postroad.brokers.protocol import BrokerError, Interest, Received, Routes
from postroad.brokers.transports.kafka.groups import check_no_overlap, group_of
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.topics import Topics
from postroad.core.messages.topics import REPLY_CHANNELS, is_pattern

METADATA_SECONDS = 3  # Between checks for new topics, deleted topics and a lost cluster.
IDLE_SECONDS = 1  # Without a call for this long, the keep-alive thread polls instead.

# A commit fails with these during a rebalance. The partitions' next owner reads the records again.
REBALANCE_ERRORS = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError._ASSIGNMENT_LOST,
)


class KafkaConsumer:
    def __init__(
        self, settings: Settings, routes: Routes, service: str, interests: Sequence[Interest]
    ) -> None:
        self._check_no_overlap = partial(check_no_overlap, settings, service)
        self._check_no_overlap()
        self._shard = settings.shard
        # An overlapping group may be joining at this moment, so a shard checks again at its first record.
        self._may_have_raced = self._shard is not None
        self._topics = Topics(settings, routes)
        self._channels = self._topics.named(interests)
        self._patterns = [interest for interest in interests if is_pattern(interest.channel)]
        self._subscribed: set[str] = set()
        self._events_only: set[str] = set()
        self._fetched: deque[Message] = deque()
        self._offsets: dict[tuple[str, int], int] = {}  # To commit at the next acknowledgement.
        self._paused: set[tuple[str, int]] = set()
        self._unread: set[tuple[str, int]] | None = None  # Partitions with lag. None during a rebalance.
        self._next_refresh = 0.0
        self._last_call = time.monotonic()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._health = Health(settings)
        self._consumer = settings.consumer(Consumer, self._health.on_error, group_of(service))
        try:
            with self._call():
                self._refresh_metadata()
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._keep_alive, name="postroad-kafka", daemon=True).start()

    def receive(self, limit: int, timeout: float) -> list[Received]:
        with self._call():
            if time.monotonic() >= self._next_refresh:
                self._refresh_metadata()
            if self._paused:
                self._consumer.resume([TopicPartition(*partition) for partition in self._paused])
                self._paused.clear()
            deadline = time.monotonic() + timeout
            while not self._fetched:  # A fetch may return only an end-of-partition event.
                self._fetch(1, max(0, deadline - time.monotonic()))
                if time.monotonic() >= deadline:
                    break
            if 0 < len(self._fetched) < limit:
                self._fetch(limit - len(self._fetched), 0)
            self._health.check()
            if self._fetched and self._may_have_raced:
                self._check_no_overlap()
                self._may_have_raced = False
            records = [self._fetched.popleft() for _ in range(min(limit, len(self._fetched)))]
            return [received for record in records if (received := self._take(record))]

    def acknowledge(self) -> None:
        with self._call():
            offsets = [TopicPartition(*partition, offset) for partition, offset in self._offsets.items()]
            if not offsets:
                return
            try:
                results = self._consumer.commit(offsets=offsets, asynchronous=False)
                errors = [result.error for result in results if result.error]
            except KafkaException as failure:
                errors = [failure.args[0]]
            for error in errors:
                if error.code() not in REBALANCE_ERRORS:
                    raise self._health.explain(error)
            if not errors:
                self._offsets.clear()

    def is_drained(self) -> bool:
        with self._call():
            return not self._subscribed or (self._unread == set() and not self._fetched)

    def close(self) -> None:
        with self._lock, suppress(KafkaException):
            if not self._closed.is_set():
                self._closed.set()
                self._consumer.close()

    @contextmanager
    def _call(self) -> Iterator[None]:
        with self._lock:
            try:
                self._health.check()
                yield
            except KafkaException as failure:
                raise self._health.explain(failure.args[0]) from None
            finally:
                self._last_call = time.monotonic()

    def _keep_alive(self) -> None:
        """Poll with paused partitions while intake makes no calls.

        A member that stops polling stalls rebalances, and is then removed from its group.
        """
        while not self._closed.wait(IDLE_SECONDS / 4):
            with self._lock:
                if self._closed.is_set() or time.monotonic() - self._last_call < IDLE_SECONDS:
                    continue
                try:
                    owned = self._consumer.assignment()
                    if running := [part for part in owned if _partition_id(part) not in self._paused]:
                        self._consumer.pause(running)
                        self._paused.update(map(_partition_id, running))
                    self._fetch(1, 0)
                except KafkaException as failure:
                    self._health.fail(self._health.explain(failure.args[0]))
                except BrokerError as failure:
                    self._health.fail(failure)

    def _refresh_metadata(self) -> None:
        # One topic's metadata tests the connection as well as that of thousands, and is cheaper.
        only = next(iter(self._channels)) if len(self._channels) == 1 and not self._patterns else None
        existing = self._health.topics(self._consumer, lambda: self._fetch(1, 0), only)
        for topic in self._channels:
            if topic not in existing:
                raise self._topics.missing(topic)
        any_kind = self._topics.matching((name for name, kind in self._patterns if kind != "event"), existing)
        any_kind.update(self._channels)
        events = self._topics.matching((name for name, kind in self._patterns if kind == "event"), existing)
        self._events_only = events - any_kind
        wanted = events | any_kind
        for topic in wanted:
            if self._shard and existing[topic] % self._shard.count and not self._is_for_replies(topic):
                raise BrokerError(
                    f"the topic {topic!r} has {existing[topic]} partitions, so its keys would not keep "
                    f"to their shards: add partitions up to a multiple of {self._shard.count}"
                )
        if wanted and wanted != self._subscribed:
            self._consumer.subscribe(sorted(wanted), self._on_assigned, self._on_revoked, self._on_revoked)
            self._subscribed, self._unread = wanted, None
        self._next_refresh = time.monotonic() + METADATA_SECONDS

    def _fetch(self, limit: int, timeout: float) -> None:
        errors = []
        records: list[Any] = self._consumer.consume(limit, timeout)
        for record in records:
            error = record.error()
            if error is None:
                self._fetched.append(record)
                if self._unread is not None:
                    self._unread.add((record.topic(), record.partition()))
            elif error.code() != KafkaError._PARTITION_EOF:
                errors.append(error)
            elif self._unread is not None:
                self._unread.discard((record.topic(), record.partition()))
        if errors:
            raise self._health.explain(errors[0])

    def _is_for_replies(self, topic: str) -> bool:
        return self._channels.get(topic, "").startswith(REPLY_CHANNELS)

    def _on_assigned(self, _: object, partitions: list[TopicPartition]) -> None:
        if shard := self._shard:
            partitions = [
                it
                for it in partitions
                if shard.owns_partition(it.partition) or self._is_for_replies(it.topic)
            ]
            self._consumer.assign(partitions)
        self._unread = set(map(_partition_id, partitions))

    def _on_revoked(self, _: object, partitions: list[TopicPartition]) -> None:
        """The partitions' next owner starts from the committed offsets, so this member must not move them."""
        gone, self._unread = set(map(_partition_id, partitions)), None
        self._offsets = {
            partition: offset for partition, offset in self._offsets.items() if partition not in gone
        }
        kept = [record for record in self._fetched if (record.topic(), record.partition()) not in gone]
        self._fetched.clear()
        self._fetched.extend(kept)

    def _take(self, record: Any) -> Received | None:
        topic, partition, offset = record.topic(), record.partition(), record.offset()
        self._offsets[topic, partition] = offset + 1
        problem = None
        try:
            headers = dict(record.headers() or ())  # The last of a duplicate name wins, as in Java.
        except (UnicodeDecodeError, SystemError):
            headers = {}
            problem = (
                "a header's name is not UTF-8 text, so none can be read: "
                f"they remain at offset {offset} of partition {partition}"
            )
        if topic in self._events_only and f"ce_{wire.KIND}" in headers:
            return None
        arrival = wire.Arrival(
            channel=self._channels.get(topic, topic),
            body=record.value(),
            native={"partitionkey": record.key(), "datacontenttype": headers.pop("content-type", None)},
            headers=headers,
            source=f"/kafka/{topic}",
            # A topic that is deleted and created again reuses its offsets, so the time is included.
            position=f"{partition}-{offset}-{record.timestamp()[1]}",
            problem=problem,
        )
        return wire.read(arrival)


def _partition_id(partition: TopicPartition) -> tuple[str, int]:
    return partition.topic, partition.partition
