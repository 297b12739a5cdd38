"""What intake makes of a batch, which needs no server."""

import json
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import msgspec
import pytest

from postroad import Bus, Context, Envelope
from postroad.brokers.conversion import Converter
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.mapping import Mapper
from postroad.brokers.protocol import Received
from postroad.brokers.relay.forwarding import _departure
from postroad.core.limits import MAX_HEADERS
from postroad.core.messages.outgoing import HANDED_OVER
from postroad.operations import Operations
from postroad.sending.intake import Intake
from postroad.testing import Harness
from tests.support.database import query

LETTERS = """
    select source, reason from postroad.delivery d join postroad.message on seq = d.message
    where state = 'dead' order by source
"""


def forwarded(envelope, *buses):
    for bus in buses:
        delivery = SimpleNamespace(envelope=lambda it=envelope: it, kind="command", source=envelope.source)
        envelope = _departure(delivery, bus).envelope
    return envelope


def take_twice(bus, envelopes):
    link = SimpleNamespace(
        broker="a broker",
        transport=SimpleNamespace(batch_limit=None),
        interests=[("intake.pay", "command"), ("intake.paid", "event")],
    )
    consumer = SimpleNamespace(
        receive=lambda *_: [Received(envelope, "carried") for envelope in envelopes], acknowledge=lambda: None
    )
    intake = Intake(bus.application(), 1, "intake", Event(), lambda: None)
    for _ in range(2):
        BrokerIntake(link, Converter(Mapper("shop", {}), link.interests))._take(intake, consumer)


def payment(source):
    return Envelope(id="1", channel="intake.pay", type="intake.pay", source=source, body=b"{}")


@pytest.mark.parametrize(("source", "headers"), [("shop", {}), ("till", {HANDED_OVER: "shop"})])
def test_a_published_command_that_comes_back_is_visible_and_an_event_is_a_duplicate(
    store_url, source, headers
):
    sent = [
        Envelope(id="1", channel=name, type=name, source=source, body=b"{}", headers=headers)
        for name in ("intake.pay", "intake.paid")
    ]
    with closing(Bus("shop", store_url, "")) as bus:
        bus.send_many(sent)
        take_twice(bus, sent)

    assert query(store_url, "select awaits, state, reason from postroad.delivery") == [
        ("intake.pay", "dead", "conflict")
    ]


@pytest.mark.parametrize("route", [["shop"], ["shop", "billing"], ["billing", "shop", "audit"]])
def test_each_senders_command_is_visible_when_it_comes_back_by_any_route(store_url, route):
    sent = [payment("till"), payment("kiosk")]
    with closing(Bus("shop", store_url, "")) as bus:
        bus.send_many(sent)
        take_twice(bus, [forwarded(each, *route) for each in sent])
    assert query(store_url, LETTERS) == [("kiosk", "conflict"), ("till", "conflict")]


@pytest.mark.parametrize("source", ["shop", "till"])
def test_a_command_that_comes_back_a_second_time_is_visible_again(store_url, source):
    with closing(Bus("shop", store_url, "")) as bus:
        bus.send(sent := payment(source))
        take_twice(bus, [forwarded(sent, "shop")])
        [(headers,)] = query(store_url, "select headers from postroad.message where scope like ' returned%'")
        letter = msgspec.structs.replace(sent, headers=json.loads(headers))
        take_twice(bus, [forwarded(letter, "shop")])
    assert query(store_url, LETTERS) == [(source, "conflict")] * 2


def test_a_command_with_full_headers_that_comes_back_does_not_stop_intake(store_url):
    sent = msgspec.structs.replace(payment("shop"), headers={"note": "x" * (MAX_HEADERS - 12)})
    with closing(Bus("shop", store_url, "")) as bus:
        bus.send(sent)
        take_twice(bus, [sent])
    assert query(store_url, LETTERS) == [("shop", "conflict")]


def test_a_translated_command_has_passed_through_no_service():
    bus, seen = Bus("billing"), []

    @bus.translator(on="intake.pay", to="intake.charge")
    def translate(message: Envelope) -> Envelope:
        return Envelope(id="2", channel="intake.charge", type="intake.charge", source="billing", body=b"{}")

    @bus.handler(on="intake.charge")
    def charge(message: Envelope) -> None:
        seen.append((message.headers["note"], message.headers.get(HANDED_OVER)))

    with Harness(bus) as test:
        bus.send(forwarded(msgspec.structs.replace(payment("till"), headers={"note": "n"}), "shop"))
        test.drain()
    assert seen == [("n", None)]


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
