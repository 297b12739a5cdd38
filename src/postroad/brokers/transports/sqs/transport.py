"""The transport for sqs:// URLs.

The modules that need botocore are imported late, because a process that only sends does not need it.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from postroad import PostroadError
from postroad.brokers import BrokerAddress, Consumer, Interest, Monitor, Publisher, Queue, Topic, Transport
from postroad.brokers.transports.sqs.names import check_place
from postroad.brokers.transports.sqs.settings import Settings

if TYPE_CHECKING:
    from postroad.brokers.transports.sqs.topology import Topology


class Sqs(Transport):
    system = "aws_sqs"
    place_types = (Queue, Topic)
    limits_deliveries = True  # A queue that Postroad has not created may have a redrive policy.

    def __init__(self, url: str) -> None:
        self._address = BrokerAddress.parse(url)
        self._settled: set[tuple[str, Interest]] = set()
        self.name = str(self._address)

    def check(self) -> None:
        if find_spec("botocore") is None:
            raise PostroadError("Amazon SQS needs the `sqs` extra: pip install 'postroad[sqs]'")
        Settings(self._address)
        for place in self.routes.values():
            check_place(place, self._address.hosts)
        # botocore's debug log has each request's key id and session token, so it needs asking for by name.
        if (botocore := logging.getLogger("botocore")).level == logging.NOTSET:
            botocore.setLevel(logging.WARNING)

    def declare(self, service: str, interests: Sequence[Interest]) -> None:
        with closing(self._connect()) as topology:
            self._declare(topology, service, interests)

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        with closing(self._connect()) as topology:
            topology.withdraw(service, channels)

    def publisher(self) -> Publisher:
        from postroad.brokers.transports.sqs.publisher import SqsPublisher

        with self._connecting() as topology:
            return SqsPublisher(topology)

    def consumer(self, service: str, interests: Sequence[Interest]) -> Consumer:
        from postroad.brokers.transports.sqs.consumer import SqsConsumer

        with self._connecting() as topology:
            subscriptions = self._declare(topology, service, interests)
            return SqsConsumer(topology, topology.inboxes(service, interests), subscriptions)

    def monitor(self, service: str, interests: Sequence[Interest]) -> Monitor:
        from postroad.brokers.transports.sqs.monitor import SqsMonitor

        topology = self._connect()
        return SqsMonitor(topology, topology.inboxes(service, interests))

    def _connect(self) -> "Topology":
        from postroad.brokers.transports.sqs.client import Client
        from postroad.brokers.transports.sqs.topology import Topology

        return Topology(Client(Settings(self._address)), self.routes)

    @contextmanager
    def _connecting(self) -> Iterator["Topology"]:
        """A connection that is closed only if the block fails."""
        with ExitStack() as stack:
            yield stack.enter_context(closing(self._connect()))
            stack.pop_all()

    def _declare(self, topology: "Topology", service: str, interests: Sequence[Interest]) -> list[str]:
        subscriptions, has_waited = topology.declare(service, interests)
        # Another worker may have declared these just now, and a publisher that does not know yet would drop
        # an event. A command needs no pause, because it waits until the publisher knows.
        events = {(service, each) for each in interests if each.kind == "event"}
        if not has_waited and not events <= self._settled:
            time.sleep(topology.client.settings.settle)
        self._settled |= events
        return subscriptions
