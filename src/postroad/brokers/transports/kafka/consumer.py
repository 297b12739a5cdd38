"""One member of a service's consumer group. Only `acknowledge` commits offsets."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_STORED, Consumer, KafkaError, KafkaException, Message, TopicPartition

from postroad.brokers.protocol import BrokerError, BrokerUnavailable, Interest, Received, Routes
from postroad.brokers.transports.kafka.groups import Groups
from postroad.brokers.transports.kafka.handover import Handover
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merged_reader import MergedReader
from postroad.brokers.transports.kafka.merging import Partition
from postroad.brokers.transports.kafka.offsets import OffsetLookup, ask
from postroad.brokers.transports.kafka.records import Losses, received_from
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.topics import Topics
from postroad.core.messages.topics import REPLY_CHANNELS, is_pattern

METADATA_SECONDS = 3  # Between checks for new topics, deleted topics and a lost cluster.
_MERGE_WAIT = 0.02  # Seconds. The member's own partitions are polled in between.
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
        self,
        settings: Settings,
        routes: Routes,
        service: str,
        interests: Sequence[Interest],
        ordered: Collection[str] = (),
    ) -> None:
        self._settings = settings
        self._group = settings.group_of(service)
        self._ordered = ordered
        # The partitions of the topics that are merged. Whichever member is assigned the first reads them all.
        self._merged: list[Partition] = []
        self._merged_topics: set[str] = set()
        self._reader: MergedReader | None = None
        self._list_groups = partial(Groups, settings, service)
        groups = self._list_groups()
        groups.check_no_overlap()
        self._shard = settings.shard
        # An overlapping group may be joining at this moment, so a shard checks again at its first record.
        self._may_have_raced = self._shard is not None
        self._topics = Topics(settings, routes)
        self._channels = self._topics.named(interests)
        command_topics = self._topics.of_commands(interests)
        self._handover = Handover(command_topics, groups.taken_by_others(command_topics))
        self._interests = interests
        self._has_patterns = any(is_pattern(each.channel) for each in interests)
        self._losses = Losses(settings.timeout)
        self._subscribed: set[str] = set()
        self._fetched: deque[Message] = deque()
        self._offsets: dict[tuple[str, int], int] = {}  # To commit at the next acknowledgement.
        self._paused: set[tuple[str, int]] = set()
        self._owned: set[Partition] = set()
        self._at_end: dict[Partition, int] = {}  # The partitions that are fetched to their end, and where.
        self._positions: dict[Partition, int] = {}  # The offsets that are committed, or about to be.
        self._is_rebalancing = True
        self._next_refresh = 0.0
        self._last_call = time.monotonic()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._health = Health(settings)
        self._consumer = settings.consumer(Consumer, self._health.on_error, self._group)
        self._pattern_lookup = (
            OffsetLookup(settings, self._health, self._group) if any(map(is_pattern, ordered)) else None
        )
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
            if resumed := [each for each in self._paused if each[0] not in self._merged_topics]:
                self._consumer.resume([TopicPartition(*partition) for partition in resumed])
            self._paused.clear()
            records, deadline = list[Any](), time.monotonic() + timeout
            while not records:  # A fetch may return only an end-of-partition event.
                records = self._next_records(limit, max(0, deadline - time.monotonic()))
                if time.monotonic() >= deadline:
                    break
            self._health.check()
            if records and self._pattern_lookup:
                records = self._drop_newly_merged(records, self._pattern_lookup.client)
            if records and self._may_have_raced:
                self._list_groups().check_no_overlap()
                self._may_have_raced = False
            lost, self._losses.found = self._losses.found, []
            taken = [received for record in records if (received := self._take(record))]
            self._skip_offset_gaps()
            return lost + taken

    def _skip_offset_gaps(self) -> None:
        """A transaction's marker and aborted records have offsets too, and would look unread for ever."""
        ends = {} if self._fetched else self._at_end
        for partition, offset in (ends | (self._reader.positions() if self._reader else {})).items():
            if offset > self._positions.get(partition, 0):
                self._positions[partition] = self._offsets[partition] = offset

    def _drop_newly_merged(self, records: list[Any], client: Any) -> list[Any]:
        """A new topic that matches a pattern may have a key's earlier record. Then these are read again."""
        merged = self._merged
        self._use_topics(self._health.topics(client, lambda: client.poll(0)))
        if self._merged is merged:
            return records
        return [each for each in records if each.topic() not in self._merged_topics]

    def _next_records(self, limit: int, timeout: float) -> list[Any]:
        if not self._fetched:
            self._fetch(1, 0 if self._is_merging else timeout)
        if 0 < len(self._fetched) < limit:
            self._fetch(limit - len(self._fetched), 0)
        merged = []
        if self._is_merging:
            self._reader = self._reader or MergedReader(
                self._settings,
                self._health,
                self._group,
                dict.fromkeys(self._merged, OFFSET_STORED) | self._starts(self._merged),
                self._losses,
            )
            # With a backlog on both sides, each gets half of the batch.
            room = limit - min(len(self._fetched), limit // 2)
            merged = self._reader.take(room, 0 if self._fetched else min(timeout, _MERGE_WAIT))
        return merged + [self._fetched.popleft() for _ in range(min(limit - len(merged), len(self._fetched)))]

    def acknowledge(self) -> None:
        with self._call():
            offsets = [
                self._handover.to_commit(partition, offset, partition[0] in self._selection.events_only)
                for partition, offset in self._offsets.items()
            ]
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
            if self._is_merging and not (self._reader and self._reader.is_drained()):
                return False
            has_lag = any(
                topic not in self._merged_topics for topic, _ in self._owned.difference(self._at_end)
            )
            return not self._subscribed or not (
                self._is_rebalancing or has_lag or self._fetched or self._losses.found
            )

    def close(self) -> None:
        with self._lock, suppress(KafkaException):
            if not self._closed.is_set():
                self._closed.set()
                self._stop_merging()
                if self._pattern_lookup:
                    self._pattern_lookup.close()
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
                except Exception as bug:  # It may have dropped a record, which no later commit may pass.
                    self._health.fail(BrokerError(f"polling {self._settings.address} failed: {bug!r}"))

    def _refresh_metadata(self) -> None:
        # One topic's metadata tests the connection as well as that of thousands, and is cheaper.
        only = next(iter(self._channels)) if len(self._channels) == 1 and not self._has_patterns else None
        self._use_topics(self._health.topics(self._consumer, lambda: self._fetch(1, 0), only))

    def _use_topics(self, existing: Mapping[str, int]) -> None:
        self._selection = self._topics.select(self._interests, existing)
        wanted = self._selection.topics
        for topic in wanted:
            if self._shard and existing[topic] % self._shard.count and not self._is_for_replies(topic):
                raise BrokerError(
                    f"the topic {topic!r} has {existing[topic]} partitions, so its keys would not keep "
                    f"to their shards: add partitions up to a multiple of {self._shard.count}"
                )
        if (merged := self._partitions_to_merge(wanted, existing)) != self._merged:
            self._change_merged(merged)
        if wanted and wanted != self._subscribed:
            self._consumer.subscribe(sorted(wanted), self._on_assigned, self._on_revoked, self._on_lost)
            self._subscribed, self._is_rebalancing = wanted, True
        self._next_refresh = time.monotonic() + METADATA_SECONDS

    def _change_merged(self, merged: list[Partition]) -> None:
        """A topic or a partition is new. Their reader starts again from the committed offsets."""
        if not set(merged).issuperset(self._merged):
            raise BrokerUnavailable(f"a topic has been deleted from {self._settings.address}")
        self._stop_merging()
        self._forget(set(merged))
        self._merged, self._merged_topics = merged, {topic for topic, _ in merged}
        self._pause_merged()

    def _pause_merged(self) -> None:
        if merged := self._owned.intersection(self._merged):
            self._consumer.pause([TopicPartition(*each) for each in merged])

    @property
    def _is_merging(self) -> bool:
        return bool(self._merged) and self._merged[0] in self._owned

    def _partitions_to_merge(self, wanted: set[str], existing: Mapping[str, int]) -> list[Partition]:
        topics = self._topics.matching(filter(is_pattern, self._ordered), wanted)
        topics |= wanted & {self._topics.topic_of(each) for each in self._ordered}
        shard = self._shard
        return [
            (topic, number)
            for topic in (sorted(topics) if len(topics) > 1 else ())
            for number in range(existing[topic])
            if not shard or shard.owns_partition(number)
        ]

    def _fetch(self, limit: int, timeout: float) -> None:
        errors = []
        records: list[Any] = self._consumer.consume(limit, timeout)
        for record in records:
            error, partition = record.error(), (record.topic(), record.partition())
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                errors.append(error)
            elif partition[0] not in self._merged_topics:
                self._losses.observe(self._consumer, partition, record.offset(), is_record=error is None)
                if error is None:
                    self._fetched.append(record)
                    self._at_end.pop(partition, None)
                else:
                    self._at_end[partition] = record.offset()
        if errors:
            raise self._health.explain(errors[0])

    def _is_for_replies(self, topic: str) -> bool:
        return self._channels.get(topic, "").startswith(REPLY_CHANNELS)

    def _on_assigned(self, _: object, partitions: list[TopicPartition]) -> None:
        if self._closed.is_set():  # A closing client serves its pending events, but makes no more requests.
            return
        try:
            self._assign(partitions)
        except KafkaException as failure:
            # From a callback, the client would raise a bare `KafkaError`, and assign the partitions itself.
            self._health.fail(self._health.explain(failure.args[0]))

    def _assign(self, partitions: list[TopicPartition]) -> None:
        if shard := self._shard:
            partitions = [
                it
                for it in partitions
                if shard.owns_partition(it.partition) or self._is_for_replies(it.topic)
            ]
        starts = self._starts([_partition_id(it) for it in partitions if it.topic not in self._merged_topics])
        for each in partitions:
            each.offset = starts.get(_partition_id(each), each.offset)
        (self._consumer.incremental_assign if self._settings.is_incremental else self._consumer.assign)(
            partitions
        )
        self._owned |= set(map(_partition_id, partitions))
        self._pause_merged()
        self._is_rebalancing = False

    def _starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        asked = [TopicPartition(*each) for each in partitions]
        starts = self._handover.starts(ask(self._consumer.committed, asked, self._settings.timeout))
        self._losses.expected |= starts
        return starts

    def _on_revoked(self, _: object, partitions: list[TopicPartition]) -> None:
        """The partitions' next owner starts from the committed offsets, so this member must not move them."""
        gone = set(map(_partition_id, partitions))
        self._owned -= gone
        self._is_rebalancing = not self._settings.is_incremental
        if self._merged and self._merged[0] in gone:
            self._stop_merging()
            gone.update(self._merged)
        else:
            gone.difference_update(self._merged)
        self._forget(gone)

    def _on_lost(self, client: object, partitions: list[TopicPartition]) -> None:
        """The member is out of its group, and knows of no backlog until it has joined again."""
        self._on_revoked(client, partitions)
        self._is_rebalancing = True

    def _forget(self, gone: set[Partition]) -> None:
        for partition in gone:
            for known in (self._losses.expected, self._at_end, self._positions):
                known.pop(partition, None)
        self._offsets = {
            partition: offset for partition, offset in self._offsets.items() if partition not in gone
        }
        kept = [record for record in self._fetched if (record.topic(), record.partition()) not in gone]
        self._fetched.clear()
        self._fetched.extend(kept)

    def _stop_merging(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _take(self, record: Any) -> Received | None:
        partition = record.topic(), record.partition()
        self._positions[partition] = self._offsets[partition] = record.offset() + 1
        return received_from(record, self._selection)


def _partition_id(partition: TopicPartition) -> tuple[str, int]:
    return partition.topic, partition.partition
