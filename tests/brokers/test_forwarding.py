from unittest.mock import Mock

import pytest

from postroad.brokers.relay.forwarding import Forwarding


@pytest.mark.parametrize(
    ("brokers", "reason"),
    [(["own"], "every broker is out of reach"), (["own", "other"], "its broker is out of reach")],
)
def test_a_failed_publish_parks_its_messages_only_for_the_sake_of_another_broker(brokers, reason):
    links = {name: Mock(is_up=True, publish=Mock(return_value=None)) for name in brokers}
    [outcome] = Forwarding(Mock(), Mock(links=links), Mock(), [])._publish("own", [Mock()])
    assert outcome.reason == reason
