"""Working with Kafka's Java client, the CloudEvents SDK, and topics that are not ours."""

import socket
import struct
import time
from contextlib import closing
from dataclasses import make_dataclass
from urllib.parse import urlencode

import pytest
from cloudevents.core.bindings import kafka as sdk
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from postroad import command
from postroad.brokers import BrokerUnavailable, Interest, Topic
from postroad.brokers.conformance import consume, ids, take
from postroad.brokers.transports.kafka.settings import PRODUCER
from tests.brokers.foreign import produce
from tests.support.waiting import eventually


@pytest.fixture
def rig(rig_for, kafka):
    return rig_for(kafka.url)


@pytest.fixture
def admin(cluster):
    return AdminClient(cluster)


def test_the_sdk_reads_what_we_send(rig_for, kafka, cluster):
    rig = rig_for(f"{kafka.url}?partitions=1")
    rig.send(rig.envelope(7, body=b'{"a": 1}', key="k"), kind="event")
    with closing(Consumer(cluster | {"group.id": rig.name})) as client:
        client.assign([TopicPartition(rig.channel, 0, 0)])
        record = client.poll(60)
    event = sdk.from_kafka_event(sdk.KafkaMessage(dict(record.headers()), record.key(), record.value()))
    assert (event.get_id(), event.get_extension("partitionkey"), event.get_data()) == ("7", "k", {"a": 1})


@pytest.mark.parametrize("encode", [sdk.to_binary_event, sdk.to_structured_event])
def test_we_read_what_the_sdk_sends(rig, cluster, encode):
    consumer = rig.consumer()
    attributes = {"id": "7", "source": "/shop", "type": "sold", "partitionkey": "k"}
    message = encode(CloudEvent(attributes | {"datacontenttype": "application/json"}, {"a": 1}))
    produce(cluster, rig.channel, message.value, message.key, message.headers)
    [(got, identity, _, problem, *_)] = take(consumer, 1)
    assert (got.id, got.source, got.type, got.key, got.data) == ("7", "/shop", "sold", "k", {"a": 1})
    assert (identity, problem) == ("carried", None)


def test_a_tombstone_is_known_by_its_position(rig, cluster):
    consumer = rig.consumer()
    produce(cluster, rig.channel, None, "k")
    [first] = take(consumer, 1)
    consumer.close()
    assert (first.envelope.body, first.envelope.key, first.identity) == (None, "k", "position")
    assert take(rig.consumer(), 1) == [first]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def produce_with_a_binary_header_name(kafka, topic):
    """No client will write one, so this is a Produce request of version 3, made by hand."""
    record = b"\x00\x00\x00\x01" + b"\x06[1]" + b"\x02" + b"\x02\xff" + b"\x02v"
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhiiB", 0, 0, now, now, -1, -1, -1, 1, 2 * len(record)) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, 30_000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    with socket.create_connection(("127.0.0.1", kafka.port)) as link:
        link.sendall(struct.pack(">i", len(request)) + request)
        return link.recv(1000)[22 + len(topic) :][:2] == b"\0\0"


def test_keys_and_headers_that_are_no_text_are_kept(rig, cluster):
    consumer = rig.consumer()
    produce(cluster, rig.channel, b"[1]", b"\xff")
    produce(cluster, rig.channel, b"[1]", None, {"note": b"\xff"})
    produce(cluster, rig.channel, b"[2]", b"", [("note", b"first"), ("note", b"last"), ("none", None)])
    keyed, noted, good = take(consumer, 3)
    assert (keyed.problem, keyed.envelope.key, keyed.raw.key) == (None, "0xff", b"\xff")
    assert (noted.problem, noted.envelope.headers, noted.raw.headers) == (None, {}, {"note": b"\xff"})
    assert (good.problem, good.envelope.key, good.envelope.headers) == (None, None, {"note": "last"})


def test_a_header_name_that_is_no_text_stops_nothing(rig, kafka, cluster):
    consumer = rig.consumer()
    produce(cluster, rig.channel, b"[0]")
    assert produce_with_a_binary_header_name(kafka, rig.channel)
    produce(cluster, rig.channel, b"[2]")
    taken = take(consumer, 3)
    assert [message.envelope.body for message in taken] == [b"[0]", b"[1]", b"[2]"]
    assert not any(message.problem for message in taken)


def test_a_channel_lives_in_an_existing_topic_with_a_small_limit(rig_for, kafka, admin):
    rig = rig_for(kafka.url, {"stock": Topic("ERP_STOCK")})
    sent = [rig.envelope(n, channel="stock", body=b"1" * size) for n, size in enumerate([10, 5000, 10])]
    assert rig.publish(sent[0], kind="event") == ["later"]
    with pytest.raises(BrokerUnavailable, match="no topic 'ERP_STOCK'"):
        rig.consumer(Interest("stock", "event"))
    admin.create_topics([NewTopic("ERP_STOCK", 1, config={"max.message.bytes": "2000"})])[
        "ERP_STOCK"
    ].result()
    eventually(lambda: rig.publish(*sent) == ["confirmed", "undeliverable", "confirmed"])
    assert [message.envelope for message in take(rig.consumer(Interest("stock", "event")), 2)] == sent[::2]


def test_a_refusal_in_a_busy_key_does_not_wait_out_the_timeout(rig_for, kafka):
    rig = rig_for(f"{kafka.url}?timeout=60")
    sent = [rig.envelope(n, key="k", body=bytes(2**21 if n == 3 else 1)) for n in range(6)]
    began = time.monotonic()
    assert rig.publish(*sent, kind="event") == ["confirmed"] * 3 + ["undeliverable"] + ["later"] * 2
    assert time.monotonic() - began < 50


def test_a_fatal_error_of_the_producer_is_an_outage(rig_for, kafka, monkeypatch):
    monkeypatch.setitem(PRODUCER, "enable.gapless.guarantee", True)  # This makes a refusal fatal.
    rig = rig_for(kafka.url)
    with pytest.raises(BrokerUnavailable):
        rig.publish(*(rig.envelope(n, body=bytes(2**21)) for n in range(3)), kind="event")


def test_no_topic_is_made_when_that_is_turned_off_or_the_name_is_illegal(rig_for, kafka):
    rig = rig_for(f"{kafka.url}?create_topics=false")
    statuses = rig.publish(rig.envelope(1), rig.envelope(2, channel="größe"), kind="event")
    assert statuses == ["later", "undeliverable"]


def test_a_deleted_topic_is_an_outage(rig, admin):
    consumer = rig.consumer()
    admin.delete_topics([rig.channel])[rig.channel].result()
    with pytest.raises(BrokerUnavailable):
        take(consumer, 1)


def test_a_batch_held_past_the_poll_interval_is_still_acknowledged(rig_for, kafka, cluster, admin):
    timeouts = {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
    rig = rig_for(f"{kafka.url}?{urlencode(timeouts)}")
    consumer = rig.consumer()
    rig.send(*(rig.envelope(number, key="k") for number in range(4)))
    assert ids(take(consumer, 2)) == ["0", "1"]
    # Hold the batch until a plain client that stopped polling later has been removed from its own group.
    with closing(Consumer(cluster | timeouts | {"group.id": rig.name})) as plain:
        plain.subscribe([rig.channel])
        eventually(lambda: plain.poll(0.1) or plain.assignment())
        eventually(lambda: not admin.describe_consumer_groups([rig.name])[rig.name].result().members)
    consumer.acknowledge()
    assert ids(take(consumer, 2)) == ["2", "3"]
    consumer.close()
    assert ids(take(rig.consumer(), 2)) == ["2", "3"]


@pytest.fixture
def commands(rig_for, kafka):
    """A rig whose channel is a command's own."""
    rig = rig_for(f"{kafka.url}?partitions=1")
    command(rig.channel)(make_dataclass("Charge", []))
    return rig


def is_next(rig, id, *interests, service, kind="command"):
    """Whether a service that starts now gets this new message before any other."""
    with closing(rig.consumer(*interests, service=service)) as consumer:
        rig.send(rig.envelope(id), kind=kind)
        return ids(consume(consumer, 1)) == [id]


def test_a_handler_that_moves_to_another_service_and_back_takes_each_command_once(commands):
    for number, service in enumerate(["first", "second", "first"]):
        assert is_next(commands, str(number), service=service)


def test_a_handler_moves_between_services_that_also_subscribe_to_its_topic(commands):
    pattern = Interest(f"{commands.name}.#", "event")
    assert is_next(commands, "handled", service="old")
    commands.send(commands.envelope("in between"))
    with closing(commands.consumer(pattern, service="old")) as old:
        assert is_next(commands, "event", pattern, service="new", kind="event")
        assert ids(consume(old, 1)) == ["event"]
    handler = commands.consumer(Interest(commands.channel, "command"), pattern, service="new")
    assert ids(take(handler, 1)) == ["in between"]


def test_each_service_reads_all_of_a_channel_that_is_no_commands_own(rig):
    assert is_next(rig, "1", service="first")
    assert ids(take(rig.consumer(service="second"), 1)) == ["1"]


def test_the_commands_of_a_topic_that_was_made_again_are_all_new(commands, admin):
    assert is_next(commands, "old", service="first")
    admin.delete_topics([commands.channel])[commands.channel].result()
    eventually(lambda: commands.channel not in admin.list_topics(timeout=20).topics)
    commands.transport.declare(f"{commands.name}-second", [Interest(commands.channel, "command")])
    with closing(commands.transport.publisher()) as commands.publisher:
        commands.send(commands.envelope("new"))
    assert ids(take(commands.consumer(service="second"), 1)) == ["new"]
