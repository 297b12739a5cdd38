"""The form of a message on the wire, held to the limits that AWS documents."""

import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Envelope
from postroad.brokers import Departure
from postroad.brokers.transports.sqs.messages import decode, encode
from postroad.brokers.transports.sqs.names import queue_name

names = st.text(
    st.characters(codec="utf-8", exclude_characters="\0") | st.just("\uffff"), min_size=1, max_size=60
)
envelopes = st.builds(
    Envelope,
    id=names,
    channel=st.sampled_from(["orders.placed", "größe.€", "a.\uffff"]),
    type=names,
    source=names,
    body=st.none() | st.binary() | st.text().map(str.encode),
    content_type=st.sampled_from([None, "application/json", "text/plain"]),
    key=st.none() | names | st.just("k" * 129),
    headers=st.dictionaries(
        names | st.sampled_from(["traceparent", ":channel", "postroadto", "postroadchannel", "contentType"]),
        st.text() | st.booleans() | st.integers(-9, 9),
        max_size=15,
    ),
)
SAMPLE = Envelope(id="1", channel="a.b", type="t", source="s", body=b"{}", key="k")


def is_allowed(text):
    ranges = [(0x9, 0xA), (0xD, 0xD), (0x20, 0xD7FF), (0xE000, 0xFFFD), (0x10000, 0x10FFFF)]
    return text and all(any(low <= ord(each) <= high for low, high in ranges) for each in text)


def delivered(message):
    return {
        "MessageId": "m",
        "Body": message.body,
        "MessageAttributes": message.attributes,
        "Attributes": {"MessageGroupId": message.group},
    }


@given(envelopes)
def test_any_envelope_fits_the_limits_and_arrives_as_sent(envelope):
    message = encode(Departure(envelope, "command"), ["q.fifo"])
    values = [each["StringValue"] for each in message.attributes.values()]
    assert len(values) <= 10
    assert all(map(is_allowed, [message.body, *values]))
    assert re.fullmatch(r"[!-~]{1,128}", message.group)
    counted = [
        message.body,
        *message.attributes,
        *values,
        *(e["DataType"] for e in message.attributes.values()),
    ]
    assert message.size == len("".join(counted).encode())
    received = decode(delivered(message), "q.fifo", None, True)
    assert (received.envelope, received.kind, received.problem) == (envelope, "command", None)


def test_only_an_exact_copy_has_the_same_deduplication_id():
    changes = [
        {},
        {},
        {"body": b"[]"},
        {"body": b""},
        {"body": None},
        {"channel": "c"},
        {"headers": {"a": 1}},
    ]
    departures = [Departure(msgspec.structs.replace(SAMPLE, **each), "event") for each in changes]
    digests = [encode(each, ["q"]).digest for each in departures] + [encode(departures[0], ["q", "r"]).digest]
    assert digests[0] == digests[1]
    assert len(set(digests)) == len(digests) - 1


def test_another_services_message_is_skipped():
    message = delivered(encode(Departure(SAMPLE, "command"), ["other.fifo"]))
    assert decode(message, "q.fifo", None, True) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [("postroadattributes", "[1]"), ("postroadto", "7"), ("postroadto", "["), ("postroadencoding", "base64")],
)
def test_a_damaged_message_is_kept_whole(name, value):
    message = delivered(encode(Departure(SAMPLE, "command"), ["q.fifo"]))
    message["MessageAttributes"][name] = {"DataType": "String", "StringValue": value}
    received = decode(message, "q.fifo", None, True)
    assert "damaged" in received.problem
    assert received.envelope.body == b"{}"
    assert json.loads(received.envelope.headers["original"])["headers"][name] == value


def test_a_body_that_only_resembles_a_notification_is_left_alone():
    body = json.dumps({"Type": "Order", "TopicArn": "a", "MessageId": "b", "Message": "c"})
    assert decode({"MessageId": "m", "Body": body}, "q", "a.b", False).envelope.body == body.encode()


@given(st.sets(names | st.sampled_from(["a.b", "a-b", "a b", "x" * 66, "x" * 67, "x" * 68]), min_size=2))
def test_every_service_has_a_valid_queue_name_of_its_own(services):
    queues = {queue_name("postroad", service) for service in services}
    assert len(queues) == len(services)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,75}\.fifo", each) for each in queues)
