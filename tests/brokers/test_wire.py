"""The mapping between envelopes and what brokers carry."""

import base64
import gzip
import json
import zlib
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad.brokers import Received, wire
from postroad.core import limits
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import REPLY_TO

names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20)
loaded_names = st.sampled_from(
    [
        "id",
        "time",
        "ce_id",
        "ce-x",
        "cloudEvents_id",
        "content-type",
        "CC",
        "dataversion",
        "tenant",
        "priority",
        "postroadtenant",
        *wire.PREFIXES,
    ]
) | st.sampled_from([wire.KIND, wire.NO_BODY, wire.EXACT_HEADERS, REPLY_TO, "specversion", "expirytime"])
envelopes = st.builds(
    Envelope,
    id=names,
    channel=names,
    type=names,
    source=names,
    body=st.none() | st.binary(max_size=20),
    content_type=st.sampled_from([None, "application/json", "application/cloudevents+json"]),
    key=st.none() | names,
    tenant=st.none() | names,
    priority=st.none() | st.integers(-100, 100).filter(bool),
    version=st.integers(1, 10**8),
    correlation_id=st.none() | names,
    causation_id=st.none() | names,
    headers=st.dictionaries(names | loaded_names, st.text() | st.integers() | st.booleans()),
    expires_at=st.none() | st.datetimes(timezones=st.just(UTC)),
)
attributes = ["specversion", "id", "source", "partitionkey", "expirytime", "dataversion", wire.EXACT_HEADERS]
anything = st.recursive(
    st.none() | st.binary() | st.text() | st.integers() | st.floats() | st.decimals() | st.datetimes(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.binary() | st.text(), inner, max_size=2),
    max_leaves=3,
)


def arrival(body=b"{}", headers=(), channel="orders", **native):
    return wire.Arrival(channel, body, dict(headers), native, "/broker")


@given(envelopes, st.sampled_from(wire.PREFIXES))
def test_any_envelope_comes_back_the_same(envelope, prefix):
    headers = wire.headers_of(envelope, "command", prefix)
    sent = arrival(envelope.body or b"", headers, envelope.channel, datacontenttype=envelope.content_type)
    received = wire.read(sent)
    assert received == Received(envelope, "carried", kind="command")
    assert all(type(received.envelope.headers[name]) is type(v) for name, v in envelope.headers.items())


@given(
    st.none() | st.binary(),
    st.dictionaries(st.binary() | st.text() | st.sampled_from(attributes).map("ce_".__add__), anything),
    st.binary() | st.text(),
    st.dictionaries(
        st.sampled_from(["id", "type", "partitionkey", "datacontenttype"]),
        st.binary() | st.text() | st.just("application/cloudevents+json"),
    ),
)
def test_anything_at_all_becomes_a_storable_envelope(body, headers, channel, native):
    envelope = wire.read(arrival(body, headers, channel, **native)).envelope
    for text in (envelope.id, envelope.channel, envelope.type, envelope.key or "-"):
        limits.check_text("name", text)
    limits.encode_headers(envelope.headers)
    msgspec.json.encode(envelope)


def test_a_plain_message_is_json_and_gets_a_new_id_each_time():
    first, second = wire.read(arrival()), wire.read(arrival())
    assert (first.envelope.type, first.envelope.data, first.identity) == ("orders", {}, "made_up")
    assert first.envelope.id != second.envelope.id


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (arrival(channel=b"\xff"), "channel is not UTF-8"),
        (arrival(b"plain", contentencoding="gzip"), "cannot be unpacked"),
        (arrival(gzip.compress(b"{}")[:-9], contentencoding="gzip"), "cut short"),
        (arrival(gzip.compress(bytes(9 << 20)) * 2, contentencoding="gzip"), "more than 16 MiB"),
        (arrival(headers={"ce_specversion": "0.3"}), "specversion"),
        (arrival(headers={"ce_expirytime": "2030-01-01T00:00"}), "expirytime"),
        (arrival(b"[" * 101 + b"]" * 101, datacontenttype="application/json"), "nests deeper"),
        (arrival(b"{", datacontenttype="application/cloudevents+json"), "JSON object"),
    ],
)
def test_an_unusable_message_is_named_and_keeps_its_body(bad, cause):
    received = wire.read(bad)
    assert cause in received.problem
    assert received.envelope.body == bad.body


def test_unusable_bytes_can_be_recovered_and_a_good_key_is_kept():
    envelope = wire.read(
        arrival(headers={"note": b"\xff\x00", "ce_specversion": "0.3"}, partitionkey=b"k", id="7")
    ).envelope
    original = json.loads(envelope.headers["original"])
    assert original["headers"]["note"].encode(errors="surrogateescape") == b"\xff\x00"
    assert (envelope.key, original["id"]) == ("k", "7")


def test_headers_past_the_limit_move_into_the_body():
    whole = wire.read(arrival(b"\x01", {"note": "x" * 70_000}, "\0")).envelope.body
    assert json.loads(whole)["original"]["headers"] == {"note": "x" * 70_000}
    assert base64.b64decode(json.loads(whole)["body_base64"]) == b"\x01"


@given(
    st.binary(min_size=1) | st.binary(min_size=1, max_size=3).map(lambda part: part * 300),
    st.dictionaries(
        st.binary()
        | st.text()
        | st.sampled_from(["ce_id", "ce_source", "ce_type", "postroadraw", "n" * 300]),
        st.none() | st.binary() | st.just(b"v" * 40_000),
    ),
)
def test_no_key_or_header_makes_a_valid_body_invalid(key, headers):
    received = wire.read(arrival(headers=headers, partitionkey=key))
    assert (received.problem, received.envelope.data) == (None, {})
    assert received.is_lossy or received.envelope.key.encode() == key
    assert received.envelope.key != wire.read(arrival(partitionkey=key + b"\0")).envelope.key


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("DEFLATE", zlib.compress)])
def test_a_compressed_body_is_unpacked(encoding, pack):
    envelope = wire.read(arrival(pack(b'{"a": 1}'), contentencoding=encoding)).envelope
    assert (envelope.data, envelope.headers) == ({"a": 1}, {})


def test_a_gzip_body_may_have_countless_members():
    body = gzip.compress(b"{") + gzip.compress(b"") * 20_000 + gzip.compress(b"}")
    assert wire.read(arrival(body, contentencoding="gzip")).envelope.body == b"{}"


def test_a_message_leaves_with_its_time_and_arrives_without_a_new_header():
    moment = datetime(2030, 1, 31, tzinfo=UTC)
    sent = Envelope(id="1", channel="a", type="a", source="s", body=b"{}", accepted_at=moment)
    headers = wire.headers_of(sent, "event", "ce_")
    assert (headers["ce_time"], wire.read(arrival(headers=headers)).envelope.headers) == (
        moment.isoformat(),
        {},
    )
