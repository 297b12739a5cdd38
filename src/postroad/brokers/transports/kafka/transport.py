"""The transport for kafka:// and kafkas:// URLs.

The modules that need confluent-kafka are imported late, because a process that only sends does not need it.
"""

from collections.abc import Sequence
from importlib.util import find_spec

from postroad.brokers.protocol import Consumer, History, Interest, Monitor, Publisher, Topic, Transport
from postroad.brokers.transports.address import BrokerAddress
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.shards import KafkaShard
from postroad.core.errors import MissingExtra


class Kafka(Transport):
    """A topic keeps its records for every service, so there is nothing to withdraw or to declare early."""

    system = "kafka"
    place_types = (Topic,)
    declares_before_ready = False
    keeps_history = True
    stamps_records = True

    def __init__(self, url: str) -> None:
        self._address = BrokerAddress.parse(url)
        self.shard = KafkaShard.of(self._address)
        self.name = str(self._address)

    def check(self) -> None:
        if find_spec("confluent_kafka") is None:
            raise MissingExtra("Kafka", "kafka")
        Settings(self._address)

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        from postroad.brokers.transports.kafka.topics import Topics

        Topics(Settings(self._address), self.routes).declare(interests)

    def publisher(self) -> Publisher:
        from postroad.brokers.transports.kafka.publisher import KafkaPublisher

        return KafkaPublisher(Settings(self._address), self.routes)

    def consumer(self, service: str, interests: Sequence[Interest]) -> Consumer:
        from postroad.brokers.transports.kafka.consumer import KafkaConsumer

        self.declare(service, interests)
        return KafkaConsumer(Settings(self._address), self.routes, service, interests, self.ordered_channels)

    def monitor(self, service: str, interests: Sequence[Interest]) -> Monitor:
        from postroad.brokers.transports.kafka.offsets import GroupOffsets

        return GroupOffsets(Settings(self._address), self.routes, service, interests)

    def history(self, service: str, interests: Sequence[Interest], since: float) -> History:
        from postroad.brokers.transports.kafka.history import KafkaHistory

        return KafkaHistory(Settings(self._address), self.routes, service, interests, since)
