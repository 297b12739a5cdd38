"""RabbitMQ 3.10 to 4.x, through pika."""

from collections.abc import Sequence
from contextlib import closing

from postroad.brokers.address import BrokerAddress
from postroad.brokers.protocol import Interest, Routes
from postroad.brokers.rabbitmq.consumer import RabbitConsumer
from postroad.brokers.rabbitmq.link import Link
from postroad.brokers.rabbitmq.publisher import RabbitPublisher
from postroad.brokers.rabbitmq.settings import Settings
from postroad.brokers.rabbitmq.topology import Topology


class RabbitMQ:
    def __init__(self, address: BrokerAddress, routes: Routes) -> None:
        self._settings = Settings(address)
        self._topology = Topology(routes)

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        with closing(Link(self._settings)) as link:
            self._topology.declare(link, service, interests)

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        with closing(Link(self._settings)) as link:
            self._topology.withdraw(link, service, channels)

    def publisher(self) -> RabbitPublisher:
        return RabbitPublisher(self._settings, self._topology)

    def consumer(self, service: str, interests: Sequence[Interest]) -> RabbitConsumer:
        return RabbitConsumer(self._settings, self._topology, service, interests)
