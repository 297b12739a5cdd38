"""Lets a command's handler go on where the last one stopped, also if that was in another service.

A group's offset alone does not say how far commands have been taken, since a subscriber to a pattern passes
over them. So the offset's metadata does.
"""

from collections.abc import Collection, Iterable, Mapping

from confluent_kafka import TopicPartition

from postroad.brokers.transports.kafka.merging import Partition

_PREFIX = "postroad.commands-taken="


def commands_taken(committed: TopicPartition) -> int | None:
    """The offset below which a group has taken commands, or None if it has not recorded that."""
    number = (committed.metadata or "").partition(_PREFIX)[2]
    return int(number) if number.isdecimal() else None


class Handover:
    def __init__(self, command_topics: Collection[str], taken_by_others: Mapping[Partition, int]) -> None:
        self._command_topics = command_topics
        self._taken_by_others = taken_by_others
        self._taken: dict[Partition, int] = {}  # by this group, before this member got the partition

    def starts(self, committed: Iterable[TopicPartition]) -> dict[Partition, int]:
        """Where to begin in those partitions in which that is not the group's committed offset."""
        starts = {}
        for each in committed:
            partition, taken = (each.topic, each.partition), commands_taken(each)
            self._taken[partition] = taken or 0
            start = max(each.offset if taken is None else taken, self._taken_by_others.get(partition, -1))
            if each.topic in self._command_topics and 0 <= start != each.offset:
                starts[partition] = start
        return starts

    def to_commit(self, partition: Partition, offset: int, passes_over_commands: bool) -> TopicPartition:
        if partition[0] in self._command_topics:
            return TopicPartition(*partition, offset, f"{_PREFIX}{offset}")
        if passes_over_commands:
            return TopicPartition(*partition, offset, f"{_PREFIX}{self._taken.get(partition, 0)}")
        return TopicPartition(*partition, offset)
