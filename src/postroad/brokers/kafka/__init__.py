"""Apache Kafka, through confluent-kafka."""

from collections.abc import Sequence

from postroad.brokers.address import BrokerAddress
from postroad.brokers.kafka.consumer import KafkaConsumer
from postroad.brokers.kafka.publisher import KafkaPublisher
from postroad.brokers.kafka.settings import Settings
from postroad.brokers.kafka.topics import Topics
from postroad.brokers.protocol import Interest, Routes


class Kafka:
    def __init__(self, address: BrokerAddress, routes: Routes) -> None:
        self._settings = Settings(address)
        self._topics = Topics(self._settings, routes)

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        # A topic keeps its records for every service, so only the topics need making.
        self._topics.declare(interests)

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        """A topic's records stay for whichever service reads it next."""

    def publisher(self) -> KafkaPublisher:
        return KafkaPublisher(self._settings, self._topics)

    def consumer(self, service: str, interests: Sequence[Interest]) -> KafkaConsumer:
        self.declare(service, interests)
        return KafkaConsumer(self._settings, self._topics, service, interests)
