"""A bus beside plain pika, the CloudEvents SDK, Kafka's Java client and Protobuf."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pika
from cloudevents.core.bindings import kafka as kafka_sdk
from cloudevents.core.bindings import rabbitmq as rabbitmq_sdk
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from google.protobuf.api_pb2 import Mixin

from postroad import Envelope
from tests.brokers.foreign import get, new_queue, produce
from tests.support.waiting import eventually


def payment(number):
    return {"id": f"p{number}", "account": "a", "number": number}


def cloud_event(number):
    attributes = {"id": f"e{number}", "source": "/till", "type": "com.example.pay"}
    return CloudEvent(attributes | {"datacontenttype": "application/json"}, payment(number))


def test_pika_and_the_sdk_talk_to_a_bus_through_their_own_queue_and_exchange(
    private_rabbitmq, client, new_site, ns
):
    client.queue_declare(f"{ns} payments", durable=True)
    client.exchange_declare(f"{ns} ledger", "direct")
    ledger, replies, spy = new_queue(client), new_queue(client), new_queue(client, "#")
    client.queue_bind(ledger, f"{ns} ledger", "PAID")
    bank = new_site("bank", f"{private_rabbitmq.url}&attribute_prefix=ce-")
    bank.load("payments", "bank", "in_existing_queue_and_exchange")

    def publish(body, **properties):
        client.basic_publish("", f"{ns} payments", body, pika.BasicProperties(**properties))

    publish(json.dumps(payment(0)), reply_to=replies, correlation_id="call-1")
    for number, encode in (1, rabbitmq_sdk.to_binary_event), (2, rabbitmq_sdk.to_structured_event):
        message = encode(cloud_event(number))
        publish(message.body, content_type=message.content_type, headers=message.headers)
    publish(json.dumps(payment(0)))  # Its business id makes it a duplicate.
    publish(b"not JSON", reply_to=replies, correlation_id="call-2")
    bank.project.run_until_idle()

    assert bank.by_key() == {"a": ["0", "1", "2"]}
    for number in range(3):
        sent, body = get(client, ledger)
        event = rabbitmq_sdk.from_rabbitmq_event(
            rabbitmq_sdk.RabbitMQMessage(sent.headers, sent.content_type, body)
        )
        assert (event.get_type(), event.get_data()) == (f"{ns}.paid", {"account": "a", "number": number})
    answers = {
        sent.correlation_id: json.loads(body) for sent, body in (get(client, replies) for _ in range(2))
    }
    assert (answers["call-1"], answers["call-2"]["reason"]) == ({"account": "a", "number": 0}, "invalid")
    assert client.basic_get(spy)[0] is None


def test_no_bytes_stop_intake_from_rabbitmq(private_rabbitmq, client, new_site, ns):
    site = new_site("site", private_rabbitmq.url, postgres=True).load("raw", "everything").start().connected()
    bad = [
        (f"{ns}.with space", b"1", {}),
        (f"{ns}.a".encode() + b"\xff", b"2", {}),
        (f"{ns}.a\0", b"3", {}),
        (f"{ns}.a", b"[" * 5000, {"content_type": "application/json"}),
        (f"{ns}.a", b"\xff", {"content_type": "application/cloudevents+json"}),
    ]
    good = [
        (f"{ns}.a", b"5", {"message_id": "a\0b", "headers": {"\0": "\0"}}),
        (f"{ns}.a", b"6", {"headers": {"ce-specversion": "1.0", "ce-id": "x" * 300}}),
        (f"{ns}.a", b"7", {"headers": {"note": "\0"}}),
    ]
    for channel, body, properties in bad + good:
        client.basic_publish("postroad", channel, body, pika.BasicProperties(**properties))
    assert sorted(site.await_effects(3)) == [(channel, str(body)) for channel, body, _ in good]
    kept = "select body from postroad.delivery join postroad.message on seq = message"
    assert [body for (body,) in site.project.query(f"{kept} where reason = 'invalid' order by seq")] == [
        body for _, body, _ in bad
    ]


def test_the_sdk_talks_to_a_bus_through_existing_topics(private_kafka, cluster, new_site, ns):
    admin = AdminClient(cluster)
    for creation in admin.create_topics([NewTopic(f"{ns}_IN", 1), NewTopic(f"{ns}_OUT", 1)]).values():
        creation.result()
    for number, encode in enumerate([kafka_sdk.to_binary_event, kafka_sdk.to_structured_event]):
        message = encode(cloud_event(number))
        produce(cluster, f"{ns}_IN", message.value, message.key, message.headers)
    produce(cluster, f"{ns}_IN", b"{}", b"\xff")
    produce(cluster, f"{ns}_IN", json.dumps(payment(2)))
    bank = new_site("bank", private_kafka.url).load("payments", "bank", "in_existing_topics")
    bank.project.run_until_idle()
    assert (bank.by_key(), bank.unfinished()) == ({"a": ["0", "1", "2"]}, [("dead", "invalid", 0)])
    with closing(Consumer(cluster | {"group.id": ns})) as reader:
        reader.assign([TopicPartition(f"{ns}_OUT", 0, 0)])
        for number, record in enumerate(reader.poll(60) for _ in range(3)):
            message = kafka_sdk.KafkaMessage(dict(record.headers()), record.key(), record.value())
            assert kafka_sdk.from_kafka_event(message).get_data() == {"account": "a", "number": number}


def test_java_reads_our_records_and_puts_each_key_in_the_same_partition(
    private_kafka, kafka, cluster, new_site, ns
):
    site = new_site("site", f"{private_kafka.url}&partitions=7").load("raw", "echoes").start()
    site.bus.send_many(site.app.Paid(f"Köln-{number}", number) for number in range(50))
    site.connected()
    program = Path(__file__).with_name("JavaClient.java")
    subprocess.run(
        [*kafka.java, program, cluster["bootstrap.servers"], f"{ns}.paid", "50"], check=True, timeout=120
    )
    partitions = dict(site.await_effects(50))
    assert set(partitions) == {f"Köln-{number}" for number in range(50)}
    assert set(partitions.values()) == {str((str(number),) * 2) for number in range(7)}


def test_protobuf_and_a_null_an_empty_and_a_json_null_body(broker, new_site, request, ns):
    reader = new_site("reader", broker.url).load("raw", "protobuf", "mirror").start()
    writer = new_site("writer", broker.url, postgres=True).load("raw", "protobuf")
    writer.bus.send(Mixin(name="m", root="abc"))
    writer.bus.send(
        Envelope(id="t", channel=f"{ns}.mixin", type=f"{ns}.mixin", source="s", key="m", body=None)
    )
    for body in None, b"", b"null":
        writer.bus.send(
            Envelope(id=repr(body), channel=f"{ns}.raw", type="t", source="s", key="k", body=body)
        )
    reader.connected()
    writer.start()
    plain = Mixin(name="plain", root="[" * 500).SerializeToString()
    if broker.url.startswith("amqp"):
        request.getfixturevalue("client").basic_publish("postroad", f"{ns}.mixin", plain)
    else:
        produce(request.getfixturevalue("cluster"), f"{ns}.mixin", plain)
    expected = {"m": ["3", "deleted"], "plain": ["500"], "raw": ["None", "b''", "b'null'"]}
    eventually(lambda: reader.by_key() == expected)
