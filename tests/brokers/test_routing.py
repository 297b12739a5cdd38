"""Choosing brokers and places, which needs no server."""

from dataclasses import dataclass

import pytest

from postroad import Bus, DeclarationError, Exchange, Queue, Topic, command, event
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.routing import Binding, Routing
from postroad.testing import Harness

RABBITMQ, KAFKA = "amqp://rabbit.invalid", "kafka://kafka.invalid:9092"


@command("routing.pay")
@dataclass
class Pay:
    cents: int


def test_a_channels_own_binding_comes_before_a_pattern_and_the_default():
    routing = Routing(
        KAFKA,
        {"pay.#": Binding(("pay.#",), None, RABBITMQ), "pay.log": Binding(("pay.log",), Topic("LOG"), None)},
    )
    chosen = [routing.broker_of(channel) for channel in ("pay.in", "pay.log", "other", "amqp-queue.x")]
    assert chosen == [RABBITMQ, KAFKA, KAFKA, RABBITMQ]
    routes = {name: transport.routes for name, transport in routing.transports.items()}
    assert (routes[KAFKA], routes[RABBITMQ]) == ({"pay.log": Topic("LOG")}, {})


def test_with_only_a_bound_broker_other_channels_stay_in_the_store(sqlite_url):
    bus = Bus("shop", sqlite_url, "")
    bus.bind("clicks", broker=KAFKA)
    bus.send(Pay(1)), bus.send(Pay(2), to="clicks")
    with bus.store.database.reading() as sql:
        assert sql("select state from postroad.delivery order by message") == [("waiting",), ("ready",)]
    bus.close()


def test_a_binding_does_nothing_without_a_broker():
    assert list(Routing("", {"pay": Binding(("pay",), Queue("q"), None)}).transports) == []


def test_the_harness_reaches_no_broker_and_gives_it_back(monkeypatch, sqlite_url):
    monkeypatch.setenv("POSTROAD_BROKER", RABBITMQ)
    monkeypatch.setattr(BrokerLink, "prepare", lambda _: pytest.fail("it opened a transport"))
    buses = Bus("a", sqlite_url), Bus("b", sqlite_url, RABBITMQ)
    buses[1].bind(Pay, broker=KAFKA)
    with Harness(*buses) as test:
        buses[1].send(Pay(1))
        test.drain()
        assert test.sent(Pay) == [Pay(1)]
        assert [bus.application().sources for bus in buses] == [[], []]
    assert [len(bus.application().sources) for bus in buses] == [3, 7]


@pytest.mark.parametrize(
    ("bindings", "complaint"),
    [
        ([("a.*", Queue("q"))], "bind one channel"),
        ([(Pay, "q")], "to a Queue, Exchange or Topic"),
        ([(Pay, Topic("t"))], "bind it to a Queue or an Exchange"),
        ([(Pay, Queue("q")), (Pay, Exchange("e"))], "bound twice"),
    ],
)
def test_a_wrong_binding_says_what_to_do(bindings, complaint, sqlite_url):
    bus = Bus("shop", sqlite_url, RABBITMQ)
    with pytest.raises(DeclarationError, match=complaint):
        for binding in bindings:
            bus.bind(*binding)
        bus.application()


def test_a_codec_must_be_one():
    with pytest.raises(DeclarationError, match="codec= takes an object with"):
        event("routing.wrong", codec=object())(Pay)
