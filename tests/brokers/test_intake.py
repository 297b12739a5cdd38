"""What intake makes of a batch, which needs no server."""

from contextlib import closing
from threading import Event
from types import SimpleNamespace

import pytest

from postroad import Bus, Context, Envelope
from postroad.brokers.conversion import Converter
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.mapping import Mapper
from postroad.brokers.protocol import Received
from postroad.core.messages.outgoing import HANDED_OVER
from postroad.operations import Operations
from postroad.sending.intake import Intake
from postroad.testing import Harness
from tests.support.database import query


@pytest.mark.parametrize(("source", "headers"), [("shop", {}), ("till", {HANDED_OVER: "shop"})])
def test_a_published_command_that_comes_back_is_visible_and_an_event_is_a_duplicate(
    store_url, source, headers
):
    sent = [
        Envelope(id="1", channel=name, type=name, source=source, body=b"{}", headers=headers)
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


def test_a_trace_follows_a_conversation_that_came_back_from_another_service(store_url):
    bus = Bus("shop")

    @bus.handler(on=("trace.placed", "trace.shipped"))
    def note(message: Envelope, ctx: Context) -> None:
        ctx.send(
            Envelope(id=f"after {message.id}", channel="trace.noted", type="n", source="shop", body=b"{}")
        )

    def arrives(id, channel, **links):
        bus.send(Envelope(id=id, channel=channel, type=channel, source="depot", body=b"{}", **links))
        test.drain()

    with Harness(bus, store=store_url) as test, closing(Operations(store_url)) as operations:
        arrives("order", "trace.placed")
        arrives("parcel", "trace.shipped", correlation_id="order", causation_id="a step elsewhere")
        arrives("other", "trace.shipped", correlation_id="another order", causation_id="its step")
        assert [each.id for each in operations.trace("order").messages] == [
            "order",
            "after order",
            "parcel",
            "after parcel",
        ]
