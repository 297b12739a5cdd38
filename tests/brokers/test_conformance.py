import pytest

from postroad.brokers import open_transport
from postroad.brokers.conformance import TransportConformance


class TestRabbitMQ(TransportConformance):
    too_large = 2**21

    @pytest.fixture
    def transport(self, rabbitmq):
        return open_transport(f"{rabbitmq.url}?settle=0")


class TestKafka(TransportConformance):
    too_large = 2**21

    @pytest.fixture
    def transport(self, kafka):
        return open_transport(f"{kafka.url}?heartbeat.interval.ms=200")
