"""The transport for amqp:// and amqps:// URLs.

The modules that need pika are imported late, because a process that only sends does not need pika.
"""

import logging
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec

from postroad.brokers.protocol import Consumer, Exchange, Interest, Monitor, Publisher, Queue, Transport
from postroad.brokers.transports.address import BrokerAddress
from postroad.brokers.transports.rabbitmq.settings import Settings
from postroad.core.errors import MissingExtra


class RabbitMQ(Transport):
    system = "rabbitmq"
    place_types = (Queue, Exchange)
    has_reply_queues = True
    limits_deliveries = True

    def __init__(self, url: str) -> None:
        self._address = BrokerAddress.parse(url)
        self.name = str(self._address)

    def check(self) -> None:
        if find_spec("pika") is None:
            raise MissingExtra("RabbitMQ", "rabbitmq")
        Settings(self._address)
        # pika logs a traceback for each error that it also raises, and Postroad reports those itself.
        logging.getLogger("pika").setLevel(logging.CRITICAL + 1)

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        from postroad.brokers.transports.rabbitmq.client import Client
        from postroad.brokers.transports.rabbitmq.topology import Topology

        with closing(Client(Settings(self._address))) as client:
            Topology(self.routes).declare(client, service, interests)

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        from postroad.brokers.transports.rabbitmq.client import Client
        from postroad.brokers.transports.rabbitmq.topology import Topology

        with closing(Client(Settings(self._address))) as client:
            Topology(self.routes).withdraw(client, service, channels)

    def publisher(self) -> Publisher:
        from postroad.brokers.transports.rabbitmq.publisher import RabbitPublisher

        return RabbitPublisher(Settings(self._address), self.routes)

    def consumer(self, service: str, interests: Sequence[Interest]) -> Consumer:
        from postroad.brokers.transports.rabbitmq.consumer import RabbitConsumer

        settings = Settings(self._address)
        settings.prefetch = min(settings.prefetch, self.batch_limit or settings.prefetch)
        return RabbitConsumer(settings, self.routes, service, interests)

    def monitor(self, service: str, interests: Sequence[Interest]) -> Monitor:
        from postroad.brokers.transports.rabbitmq.monitor import RabbitMonitor
        from postroad.brokers.transports.rabbitmq.topology import Topology, queue_of

        queues = [queue_of(service), *Topology(self.routes).foreign_queues(interests)]
        return RabbitMonitor(Settings(self._address), queues)
