"""Shards on Kafka, as `share=1/4` in the URL selects one.

A key's partition is its hash modulo the topic's partition count. If that count is a multiple of the shard
count, the partition modulo the shard count equals the hash modulo the shard count. So a key belongs to the
same shard on every topic.
"""

import re
from typing import Self

from postroad.brokers.protocol import Shard
from postroad.brokers.transports.address import BrokerAddress
from postroad.core.errors import DeclarationError

MAX_SHARDS = 1000

_OPTION = re.compile(r"([0-9]{1,4})/([0-9]{1,4})")
_CONSUMER_NAME = re.compile(r"(.*):share-([0-9]+)-of-([0-9]+):[0-9a-f]+", re.DOTALL)


class KafkaShard(Shard):
    remedy = (
        "send it again with its key as the record's, and the Java client's partitioner "
        "(murmur2_random in librdkafka)"
    )

    @classmethod
    def of(cls, address: BrokerAddress) -> Self | None:
        if "share" not in address.options:
            return None
        found = _OPTION.fullmatch(address.options["share"])
        if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
            raise DeclarationError(
                "`share` in the broker's URL must be this store's number, from 0, and how many stores "
                f"there are, up to {MAX_SHARDS}: for four, 0/4, 1/4, 2/4 and 3/4"
            )
        return cls(int(found[1]), int(found[2]))

    def owns_partition(self, partition: int) -> bool:
        return partition % self.count == self.number

    def owner(self, key: str) -> Self:
        from confluent_kafka import murmur2

        return type(self)(murmur2(key.encode(), self.count), self.count)


def groups_overlap(first: str, second: str) -> bool:
    """Whether two consumer groups belong to one service, and could both receive the same key."""
    (service, shard), (other_service, other) = _parse(first), _parse(second)
    if first == second or service != other_service:
        return False
    return not (shard and other and shard.count == other.count and shard.number != other.number)


def _parse(group: str) -> tuple[str, Shard | None]:
    found = _CONSUMER_NAME.fullmatch(group)
    return (found[1], KafkaShard(int(found[2]), int(found[3]))) if found else (group, None)
