import pytest

from postroad.brokers import open_transport
from postroad.brokers.conformance import TransportConformance


class TestSqs(TransportConformance):
    too_large = 2**18  # SNS refuses this itself.
    many = 600

    @pytest.fixture
    def transport(self, url):
        return open_transport(url)
