import base64
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.brokers import wire
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.endpoints.http.messages import message_of
from postroad.formats import read_records
from postroad.formats.cloudevents import CONTENT_TYPE, from_structured, to_structured

MINIMAL = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "order.placed"}
INVALID = {
    "01_placeholder_base64.json": "data_base64",
    "07_batch_placeholder_base64.json": "data_base64",
    "fail_numeric_decimal.json": "decimal",
    "fail_numeric_long.json": "long",
    "json_data_with_ext_invalid.json": "a_invalid_name",
}


def read(**members):
    return from_structured(json.dumps(MINIMAL | members).encode(), "orders")


def meaning(event):
    """An event without the choices that the JSON format leaves to the writer."""
    event = {name.lower(): value for name, value in event.items() if value is not None}
    if "data" in event:
        event.setdefault("datacontenttype", "application/json")
    if "data_base64" in event:
        data = base64.b64decode(event.pop("data_base64")).decode()
        event["data"] = json.loads(data) if event.get("datacontenttype") == "application/json" else data
    return event


def test_public_events_come_through_unchanged_or_are_named(shared_data):
    named, passed = {}, 0
    for path in sorted((shared_data / "cloudevents").glob("*/*.json")):
        events = json.loads(path.read_bytes())
        events = events if isinstance(events, list) else [events]
        for event, record in zip(events, read_records(path, channel="in"), strict=True):
            if record.problem:
                named[path.name] = record.problem.split("`")[1]
            else:
                assert meaning(json.loads(to_structured(record.envelope))) == meaning(event)
                passed += 1
    assert named == INVALID
    assert passed == 20


def test_json_data_keeps_its_bytes():
    data = b'{ "price" : 1.10, "big": 1e999, "name":"\\u00e9" }'
    envelope = from_structured(json.dumps(MINIMAL).encode()[:-1] + b', "data": ' + data + b"}", "orders")
    assert envelope.body == data
    assert data in to_structured(envelope)


def test_no_data_empty_data_and_null_data_differ():
    assert read().body is None
    assert read(data_base64="").body == b""
    assert read(data="", datacontenttype="text/plain").body == b""
    assert read(data="").body == b'""'
    assert read(data=None).body == b"null"


def test_extensions_map_to_fields_and_the_rest_keep_their_types():
    others = {"time": "2016-12-31t23:59:60.123456789+02:00", "subject": "s", "n": 5, "ok": True, "text": "5"}
    envelope = read(
        partitionkey="k",
        correlationid="c",
        causationid="p",
        expirytime="2030-01-01T02:00:00+02:00",
        dataversion=3,
        **others,
    )
    assert (envelope.key, envelope.correlation_id, envelope.causation_id) == ("k", "c", "p")
    assert (envelope.version, envelope.expires_at) == (3, datetime(2030, 1, 1, tzinfo=UTC))
    assert json.dumps(envelope.headers) == json.dumps(others)
    assert from_structured(to_structured(envelope), "orders") == envelope
    assert read(dataversion="2.1").headers == {"dataversion": "2.1"}


def test_a_mixed_case_extension_is_read_in_lower_case_and_sets_nothing_of_postroads():
    own = {"PostroadTenant": "other", "postroadPriority": 9, "ReplyTo": "payments", "PostroadCaller": "admin"}
    body = json.dumps(MINIMAL | own | {"methodName": "storage.objects.create", "data": {}}).encode()
    [record] = read_records(body, channel="orders")
    received = wire.read(wire.Arrival("orders", body, {}, {"datacontenttype": CONTENT_TYPE}, source="broker"))
    for envelope in (record.envelope, received.envelope):
        assert envelope.headers == {"methodname": "storage.objects.create"}
        assert (envelope.tenant, envelope.priority) == (None, None)
        assert from_structured(to_structured(envelope), "orders") == envelope
    posted = message_of("orders", None, {"content-type": CONTENT_TYPE}, body, "shop", None)
    assert json.loads(posted.headers) == {"methodname": "storage.objects.create", "postroadcaller": "shop"}
    assert posted.tenant is None


def test_a_mixed_case_header_is_written_in_lower_case():
    headers = {"methodName": "create", "PostroadTenant": "other"}
    envelope = Envelope(id="1", channel="c", type="order.placed", source="/shop", body=None, headers=headers)
    assert json.loads(to_structured(envelope)) == MINIMAL | {
        "datacontenttype": "application/json",
        "methodname": "create",
    }


def test_text_data_is_in_the_stated_charset():
    assert read(data="é", datacontenttype="text/plain; charset=iso-8859-1").body == b"\xe9"


@pytest.mark.parametrize(
    "members",
    [
        {"id": None},
        {"id": ""},
        {"id": 7},
        {"id": "x" * 256},
        {"specversion": "0.3"},
        {"specversion": 1.0},
        {"source": "two words"},
        {"subject": "a\nb"},
        {"dataschema": "relative/path"},
        {"datacontenttype": "json"},
        {"time": "2030-01-01T00:00:00"},
        {"time": "2030-02-30T00:00:00Z"},
        {"expirytime": "0001-01-01T00:00:00+01:00"},
        {"Data": "x"},
        {"id": "2", "ID": "3"},
        {"nested": {"a": 1}},
        {"data_base64": 5},
        {"data_base64": "e30=", "data": {}},
        {"data": {}, "datacontenttype": "text/plain"},
    ],
    ids=str,
)
def test_an_error_names_its_attribute(members):
    with pytest.raises(InvalidMessage, match=f"`{next(iter(members))}`"):
        read(**members)


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"{", b"\xff", b'{"id":"\\ud800"}', b'{"data":' + b"[" * 100_000], ids=len
)
def test_what_is_no_event_is_refused(text):
    with pytest.raises(InvalidMessage):
        from_structured(text, "orders")


@pytest.mark.parametrize("name", ["X-Tenant", "id", "data", "Data"])
def test_a_header_that_cannot_be_an_extension_is_refused(name):
    with pytest.raises(InvalidMessage, match=f"`{name}`"):
        to_structured(Envelope(id="1", channel="c", type="t", source="s", body=None, headers={name: "x"}))


@settings(derandomize=True, deadline=None)
@given(
    st.none() | st.binary() | st.text().map(str.encode) | st.sampled_from([b"null", b" {}", b"{}\n", b"1.0"]),
    st.sampled_from([None, "application/json", "text/plain", "text/csv; charset=utf-16", "image/png"]),
)
def test_any_body_survives_the_round_trip(body, content_type):
    envelope = Envelope(id="1", channel="c", type="t", source="s", body=body, content_type=content_type)
    assert from_structured(to_structured(envelope), "c") == envelope
