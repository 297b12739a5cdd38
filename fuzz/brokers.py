"""The target for what brokers deliver. The first byte picks the transport, and the rest is its message."""

import gzip
import json
from types import SimpleNamespace

import pika

from fuzz import files
from fuzz.header_lines import joined, split
from fuzz.messages import bus, check_storable
from fuzz.target import Target
from postroad import Queue
from postroad.brokers import Departure, Received, wire
from postroad.brokers.bindings import Binding
from postroad.brokers.conversion import Converter
from postroad.brokers.mapping import Mapper
from postroad.brokers.transports.kafka import records
from postroad.brokers.transports.kafka.topics import Selection
from postroad.brokers.transports.rabbitmq import deliveries
from postroad.brokers.transports.sqs import messages
from postroad.formats.cloudevents import CONTENT_TYPE, to_structured
from postroad.testing import Harness

CHANNEL = "fuzz.line"
_converter = Converter(Mapper("fuzz", {CHANNEL: Binding((CHANNEL,), Queue("lines"), None)}), [])


def _from_kafka(content: bytes) -> Received | None:
    headers, body = split(content)
    record = SimpleNamespace(
        topic=lambda: CHANNEL,
        partition=lambda: 0,
        offset=lambda: 0,
        timestamp=lambda: (1, 0),
        key=lambda: dict(headers).get(b"key"),
        value=lambda: body or None,
        headers=lambda: [(name.decode(), value) for name, value in headers],
    )
    return records.received_from(record, Selection({CHANNEL}, set(), {}))


def _from_rabbitmq(content: bytes) -> Received | None:
    encoded, _, body = content.partition(b"\n\n\n")
    try:
        properties = pika.BasicProperties().decode(encoded)
    except Exception as error:
        properties = deliveries.UnreadableProperties(encoded, str(error))
    return deliveries.received_from(CHANNEL, pika.spec.Basic.Deliver(exchange=""), properties, body)


def _from_sqs(content: bytes) -> Received | None:
    headers, body = split(content.decode(errors="ignore").encode())
    attributes = {name.decode(): {"StringValue": value.decode()} for name, value in headers}
    message = {"MessageId": "1", "Body": body.decode(), "MessageAttributes": attributes}
    return messages.decode(message, "queue", None if messages.REST in attributes else CHANNEL, is_fifo=True)


def _read(content: bytes) -> int:
    transport = {b"r": _from_rabbitmq, b"s": _from_sqs}.get(content[:1], _from_kafka)
    if (received := transport(content[1:])) is None:
        return 0
    [(_, message)], _ = _converter.convert([received])
    check_storable(message)
    bus.sender.append([message])
    return received.problem is None


def _seeds() -> list[bytes]:
    first = files.EVENTS[0]
    notification = {"Type": "Notification", "MessageId": "1", "TopicArn": "a", "Message": '{"item": "1"}'}
    notification["MessageAttributes"] = {"blob": {"Type": "Binary", "Value": "AA=="}}
    table = {"list": [1, None, b"\xff"], "table": {"price": files.LINE.price, "sent": files.LINE.sent}}
    seeds = [
        b"k" + joined({"key": "k", "content-encoding": "gzip"}, gzip.compress(first.body, mtime=0)),
        b"k" + joined({"content-type": CONTENT_TYPE}, to_structured(first)),
        b"s" + joined({"colour": "red"}, json.dumps(notification).encode()),
    ]
    for event in files.EVENTS:
        headers = wire.headers_of(event, "event", "ce_")
        properties = pika.BasicProperties(headers=headers | table, reply_to="caller", message_id="1")
        sqs = messages.encode(Departure(event, "event"), ["queue"])
        attributes = {name: each["StringValue"] for name, each in sqs.attributes.items()}
        seeds += [
            b"k" + joined(headers, event.body),
            b"r" + b"".join(properties.encode()) + b"\n\n\n" + event.body,
            b"s" + joined(attributes, sqs.body.encode()),
        ]
    return seeds


WIRE = Target(_read, _seeds, files.VALUES + files.ATTRIBUTES + " ".join(wire.PREFIXES), lambda: Harness(bus))
