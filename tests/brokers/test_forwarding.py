from unittest.mock import Mock

import pytest

from postroad import Envelope
from postroad.brokers.relay.forwarding import Forwarding
from tests.support.markers import notes
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("brokers", "reason"),
    [(["own"], "every broker is out of reach"), (["own", "other"], "its broker is out of reach")],
)
def test_a_failed_publish_parks_its_messages_only_for_the_sake_of_another_broker(brokers, reason):
    links = {name: Mock(is_up=True, publish=Mock(return_value=None)) for name in brokers}
    [outcome] = Forwarding(Mock(), Mock(links=links), Mock(), [])._publish("own", [Mock()])
    assert outcome.reason == reason


@pytest.mark.parametrize("loss", ["connection", "worker"])
def test_it_is_too_late_to_cancel_what_the_broker_may_have_but_not_what_never_left(project, loss):
    bus = project.load("tests.brokers.apps.unconfirmed", LOSS=loss).bus
    service = project.start("--workers=1").ready()

    def send(id):
        bus.send(Envelope(id=id, channel="news", type="news", source="shop", body=b"{}"))

    send("in doubt")
    eventually(lambda: notes(project, "published"))
    send("never left")
    assert service.stop() == 0
    assert (bus.cancel("in doubt"), bus.cancel("never left")) == (0, 1)
