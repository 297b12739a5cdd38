"""Tenants and priorities that come from brokers, HTTP callers and files."""

import json
from threading import Event
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from postroad import Bus, Envelope
from postroad.brokers import Received, wire
from postroad.brokers.conversion import Converter
from postroad.brokers.intake import BrokerIntake
from postroad.brokers.mapping import Mapper
from postroad.endpoints import HttpSource
from postroad.formats.cloudevents import CONTENT_TYPE, from_structured, to_structured
from postroad.sending.file_messages import FileMessages, types_on
from postroad.sending.intake import Intake
from postroad.testing import Harness
from tests.tenancy.messages import Mail, receive

EVENT = {"specversion": "1.0", "id": "1", "source": "partner", "type": "tenancy.mail"}
STATED = {"postroadtenant": "rival", "postroadpriority": "100"}
BODY = {"company": "body"}


def envelope(type="tenancy.mail", **fields):
    return Envelope(id="1", channel=type, type=type, source="x", body=json.dumps(BODY).encode(), **fields)


def structured(**attributes):
    return json.dumps(EVENT | attributes | {"data": BODY}).encode()


@pytest.mark.parametrize(
    ("tenant", "priority", "expected"),
    [
        ("a", "-7", ("a", -7)),
        (7, 7, ("7", 7)),
        ("a" * 256, 2**40, (None, 100)),
        ("a\0", "-500", (None, -100)),
        ("", "high", (None, None)),
        ("", 1.5, (None, None)),
        ("", True, (None, None)),
        ("", "9" * 5000, (None, None)),
    ],
)
def test_a_foreign_value_is_clamped_or_ignored(tenant, priority, expected):
    headers = {"ce_postroadtenant": tenant, "ce_postroadpriority": priority}
    received = wire.read(wire.Arrival("tenancy.mail", b"{}", headers, {}, "x"))
    event = from_structured(structured(postroadtenant=tenant, postroadpriority=priority), "tenancy.mail")
    assert received.problem is None
    for each in received.envelope, event:
        assert (each.tenant, each.priority, each.headers) == (*expected, {})


def test_values_that_are_not_text_are_ignored():
    headers = {"ce_postroadtenant": b"\xff", "ce_postroadpriority": b"\xff"}
    received = wire.read(wire.Arrival("tenancy.mail", b"{}", headers, {}, "x"))
    assert (received.problem, received.envelope.tenant, received.envelope.priority) == (None, None, None)


def test_a_priority_of_0_is_written_only_where_it_overrides_the_types():
    assert wire.headers_of(envelope(priority=0), "command", "ce_")["ce_postroadpriority"] == "0"
    assert "ce_postroadpriority" not in wire.headers_of(envelope("tenancy.job", priority=0), "command", "ce_")


def test_a_structured_event_carries_both_beside_headers_of_those_names():
    sent = envelope(tenant="a", priority=-1, headers={"tenant": "b", "priority": "high"})
    assert from_structured(to_structured(sent), sent.channel) == sent


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("body", 10)),
        ({"tenant": "a", "priority": 0}, ("a", 0)),
        ({"tenant": "a" * 256, "priority": 999}, ("body", 100)),
        ({"tenant": [], "priority": "high"}, ("body", 10)),
    ],
)
def test_whatever_a_transport_delivers_is_handled(fields, expected):
    seen = receive(bus := Bus("mail"))
    link = SimpleNamespace(broker="a broker", transport=SimpleNamespace(batch_limit=None))
    intake = BrokerIntake(link, Converter(Mapper("mail", {}), [("tenancy.mail", "command")]))
    received = [Received(envelope(**fields), "carried")]
    consumer = SimpleNamespace(receive=lambda *_: received, acknowledge=lambda: None)
    with Harness(bus) as test:
        intake._take(Intake(bus.application(), 1, "intake", Event(), lambda: None), consumer)
        test.drain()
    assert seen == [expected]


def test_an_http_caller_cannot_state_either():
    seen = receive(bus := Bus("mail"))
    with Harness(bus) as test:
        client = TestClient(
            HttpSource(bus, Mail, token="t" * 32), headers={"authorization": f"Bearer {'t' * 32}"}
        )
        binary = {f"ce-{name}": value for name, value in (EVENT | STATED | {"id": "2"}).items()}
        responses = [
            client.post(
                "/tenancy.mail", content=structured(**STATED), headers={"content-type": CONTENT_TYPE}
            ),
            client.post("/tenancy.mail", json=BODY, headers=binary),
            client.post("/tenancy.mail", json={"company": ""}, headers={"idempotency-key": "3"}),
        ]
        test.drain()
    assert [each.status_code for each in responses] == [202, 202, 422]
    assert seen == [("body", 10)] * 2


def test_a_partners_file_cannot_state_either(tmp_path):
    (path := tmp_path / "mail.json").write_bytes(structured(**STATED))
    with path.open("rb") as stream:
        [message] = FileMessages(
            stream, "tenancy.mail", types_on("tenancy.mail", []), "x", name=path.name
        ).each("")
    assert (message.tenant, message.priority) == ("body", 10)
