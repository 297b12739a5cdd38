"""Converts Kafka's records, and notices the ones that Kafka deleted before they were read."""

from typing import Any

import msgspec
from confluent_kafka import TopicPartition

from postroad.brokers import wire
from postroad.brokers.protocol import Received
from postroad.brokers.transports.kafka.merging import Partition
from postroad.brokers.transports.kafka.topics import Selection
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.raw import Raw

LOST_CHANNEL = "postroad.lost"


def received_from(record: Any, selection: Selection) -> Received | None:
    """None for a command or document on a topic that is read only for its events."""
    topic, partition, offset = record.topic(), record.partition(), record.offset()
    try:
        given = dict(record.headers() or ())  # The last of a duplicate name wins, as in Java.
    except (UnicodeDecodeError, SystemError):  # The client gives no header if a name is not UTF-8.
        given = {}
    headers, key, body, timestamp = dict(given), record.key(), record.value(), record.timestamp()[1]
    if topic in selection.events_only and f"ce_{wire.KIND}" in headers:
        return None
    arrival = wire.Arrival(
        channel=selection.channels.get(topic, topic),
        body=body,
        native={
            "partitionkey": key,
            "datacontenttype": headers.pop("content-type", None),
            "contentencoding": headers.pop("content-encoding", None),
        },
        headers=headers,
        source=f"/kafka/{topic}",
        # A topic that is deleted and created again reuses its offsets, so the time is included.
        position=f"{partition}-{offset}-{timestamp}",
        raw=Raw(
            body=body,
            key=key,
            headers=given,
            properties={"topic": topic, "partition": partition, "offset": offset, "timestamp": timestamp},
        ),
    )
    return wire.read(arrival)


class Losses:
    """Reports each lost range as a dead letter, which stays visible until an operator discards it."""

    def __init__(self, timeout: float) -> None:
        self.found: list[Received] = []
        self.expected: dict[Partition, int] = {}
        self._timeout = timeout

    def observe(self, client: Any, partition: Partition, offset: int, is_record: bool) -> None:
        """Called for each record and each end of a partition, in their order."""
        if (expected := self.expected.get(partition)) is None:
            expected = client.committed([TopicPartition(*partition)], self._timeout)[0].offset
        self.expected[partition] = offset + is_record
        if 0 <= expected < offset:  # Compaction and transactions leave gaps too, but keep the log's start.
            start = client.get_watermark_offsets(TopicPartition(*partition), cached=True)[0]
            if start < 0:
                start = client.get_watermark_offsets(TopicPartition(*partition), self._timeout)[0]
            if expected < start:
                self.found.append(_lost(*partition, expected, min(start, offset) - 1))


def _lost(topic: str, partition: int, first: int, last: int) -> Received:
    body = msgspec.json.encode({"topic": topic, "partition": partition, "first": first, "last": last})
    envelope = Envelope(
        id=f"{partition}-{first}-{last}",
        channel=LOST_CHANNEL,
        type=LOST_CHANNEL,
        source=f"/kafka/{topic}",
        body=body,
    )
    problem = (
        f"Kafka deleted {last - first + 1:,} record(s) of {topic!r} before they were read, "
        f"at offsets {first} to {last} of partition {partition}: "
        "have them sent again, lengthen the topic's retention, and discard this"
    )
    return Received(envelope, "position", problem=problem)
