"""One of the stores over which a service is spread, as `share=1/4` in a Kafka URL names it.

A key's partition is its hash modulo the topic's partitions. While those are a multiple of the
shares, the partition modulo the shares is the hash modulo the shares, on every topic alike.
"""

import re
from dataclasses import dataclass

from postroad.brokers.address import BrokerAddress
from postroad.core.errors import DeclarationError
from postroad.core.messages import topics

MAX_SHARES = 1000
RETURN_CHANNELS = (topics.OUTSIDE_REPLIES, topics.PRIVATE)  # a reply goes to whoever asked, whatever its key

_OPTION = re.compile(r"([0-9]{1,4})/([0-9]{1,4})")
_MEMBER = re.compile(r"(.*):share-([0-9]+)-of-([0-9]+):[0-9a-f]+", re.DOTALL)


@dataclass(frozen=True)
class Share:
    number: int
    count: int

    @classmethod
    def of(cls, address: BrokerAddress) -> "Share | None":
        if address.family != "kafka" or "share" not in address.options:
            return None
        found = _OPTION.fullmatch(address.options["share"])
        if not found or not int(found[1]) < int(found[2]) <= MAX_SHARES:
            raise DeclarationError(
                "`share` in the broker's URL must be this store's number, from 0, and how many stores "
                f"there are, up to {MAX_SHARES}: for four, 0/4, 1/4, 2/4 and 3/4"
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def takes(self, partition: int) -> bool:
        return partition % self.count == self.number

    def owner(self, key: str) -> "Share":
        from confluent_kafka import murmur2

        return Share(murmur2(key.encode(), self.count), self.count)

    def return_address(self, channel: str) -> str:
        return f"{channel}.share-{self.number}"

    def member(self, service: str, token: str) -> str:
        """The name under which the store with this token consumes."""
        return f"{service}:share-{self.number}-of-{self.count}:{token}"


def are_rivals(first: str, second: str) -> bool:
    """Whether two consumers' names are of one service, and might each get some of the same keys."""
    (service, share), (other_service, other) = _parts(first), _parts(second)
    if first == second or service != other_service:
        return False
    return not (share and other and share.count == other.count and share.number != other.number)


def _parts(name: str) -> tuple[str, Share | None]:
    found = _MEMBER.fullmatch(name)
    return (found[1], Share(int(found[2]), int(found[3]))) if found else (name, None)
