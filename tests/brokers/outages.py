"""For tests that use a broker after an outage, or with a short timeout."""

from postroad.brokers import BrokerUnavailable
from tests.support.waiting import eventually


def once_back(action):
    def attempt():
        try:
            return action() or True
        except BrokerUnavailable as outage:
            raise AssertionError(outage) from None

    return eventually(attempt)
