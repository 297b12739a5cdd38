"""What intake makes of a batch, which needs no server."""

from contextlib import closing
from threading import Event
from types import SimpleNamespace

from postroad import Bus, Envelope
from postroad.brokers.conversion import Converter
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.mapping import Mapper
from postroad.brokers.protocol import Received
from postroad.sending.intake import Intake
from tests.support.database import query


def test_a_services_own_command_that_comes_back_is_visible_and_its_own_event_is_a_duplicate(store_url):
    sent = [
        Envelope(id="1", channel=name, type=name, source="shop", body=b"{}")
        for name in ("intake.pay", "intake.paid")
    ]
    link = SimpleNamespace(
        broker="a broker",
        transport=SimpleNamespace(batch_limit=None),
        interests=[("intake.pay", "command"), ("intake.paid", "event")],
    )
    consumer = SimpleNamespace(
        receive=lambda *_: [Received(envelope, "carried") for envelope in sent], acknowledge=lambda: None
    )
    with closing(Bus("shop", store_url, "")) as bus:
        bus.send_many(sent)
        intake = Intake(bus.application(), 1, "intake", Event(), lambda: None)
        for _ in range(2):
            BrokerIntake(link, Converter(Mapper("shop", {}), link.interests))._take(intake, consumer)

    assert query(store_url, "select awaits, state, reason from postroad.delivery") == [
        ("intake.pay", "dead", "conflict")
    ]
