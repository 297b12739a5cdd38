"""Working with plain pika clients, the CloudEvents SDK, and queues that are not ours."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pika
import pytest
from cloudevents.core.bindings import amqp as sdk_amqp
from cloudevents.core.bindings import rabbitmq as sdk
from cloudevents.core.v1.event import CloudEvent
from servers import Proxy

from postroad.brokers import BrokerUnavailable, Exchange, Interest, Queue, open_transport
from postroad.brokers.conformance import ids, take, until
from postroad.brokers.transports.rabbitmq.queues import name_for
from postroad.brokers.transports.rabbitmq.topology import channel_to
from postroad.core.messages.topics import check_channel
from tests.brokers.foreign import DeepHeaders, get, new_queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")


@pytest.fixture
def rig(rig_for, rabbitmq):
    return rig_for(rabbitmq.url)


def test_pika_and_the_sdk_read_what_we_send(rig, client):
    queue = new_queue(client, rig.channel)
    headers = {"replyto": "replies", "X-Tenant": "north"}
    rig.send(rig.envelope(7, body=b'{"a": 1}', key="k", correlation_id="c", headers=headers))
    sent, body = get(client, queue)
    assert (sent.message_id, sent.type, sent.correlation_id, sent.reply_to) == ("7", "test", "c", "replies")
    assert (sent.delivery_mode, sent.headers["X-Tenant"]) == (2, "north")
    event = sdk_amqp.from_amqp_event(
        sdk_amqp.AMQPMessage({"content-type": sent.content_type}, sent.headers, body)
    )
    assert (event.get_id(), event.get_extension("partitionkey"), event.get_data()) == ("7", "k", {"a": 1})


def test_the_sdks_rabbitmq_binding_reads_its_own_prefix(rig_for, rabbitmq, client):
    rig = rig_for(f"{rabbitmq.url}?attribute_prefix=ce-")
    queue = new_queue(client, rig.channel)
    rig.send(rig.envelope(7, body=b'{"a": 1}'))
    sent, body = get(client, queue)
    event = sdk.from_rabbitmq_event(sdk.RabbitMQMessage(sent.headers, sent.content_type, body))
    assert (event.get_id(), event.get_source(), event.get_data()) == ("7", "/tests", {"a": 1})


@pytest.mark.parametrize("encode", [sdk.to_binary_event, sdk.to_structured_event])
def test_we_read_what_the_sdk_sends(rig, client, encode):
    consumer = rig.consumer()
    attributes = {"id": "7", "source": "/shop", "type": "sold", "partitionkey": "k", "subject": "hat"}
    message = encode(CloudEvent(attributes | {"datacontenttype": "application/json"}, {"a": 1}))
    properties = pika.BasicProperties(message.content_type, headers=message.headers)
    client.basic_publish("postroad", rig.channel, message.body, properties)
    [(got, identity, _, problem, *_)] = take(consumer, 1)
    assert (got.id, got.source, got.type, got.key, got.data) == ("7", "/shop", "sold", "k", {"a": 1})
    assert (got.headers["subject"], identity, problem) == ("hat", "carried", None)


def test_a_message_without_an_id_says_when_it_is_a_redelivery(rig, client):
    consumer = rig.consumer()
    client.basic_publish("postroad", rig.channel, b'{"a": 1}')
    [first] = take(consumer, 1)
    consumer.close()
    [again] = take(rig.consumer(), 1)
    assert (first.envelope.data, first.identity, first.redelivered) == ({"a": 1}, "made_up", False)
    assert (again.envelope.headers, again.identity, again.redelivered) == ({}, "made_up", True)


@pytest.mark.parametrize("queue", ["", "my replies..#1."])
def test_a_foreign_request_can_be_answered(rig, client, queue):
    consumer = rig.consumer()
    queue = new_queue(client, name=queue)
    client.basic_publish(
        "postroad", rig.channel, b"{}", pika.BasicProperties(reply_to=queue, correlation_id="c")
    )
    request = take(consumer, 1)[0].envelope
    address = check_channel(request.headers["replyto"])
    reply = rig.envelope(1, channel=address, correlation_id=request.correlation_id, body=b"42")
    rig.send(reply, kind="document")
    properties, body = get(client, queue)
    assert (properties.correlation_id, body) == ("c", b"42")
    client.queue_delete(queue)
    assert rig.publish(reply, kind="document") == ["undeliverable"]


def test_a_direct_reply_to_can_be_answered(rig, client):
    consumer, replies = rig.consumer(), []
    client.basic_consume("amq.rabbitmq.reply-to", lambda *reply: replies.append(reply[3]), auto_ack=True)
    client.basic_publish(
        "postroad", rig.channel, b"{}", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
    )
    rig.send(rig.envelope(1, channel=take(consumer, 1)[0].envelope.headers["replyto"], body=b"42"))
    assert eventually(lambda: client.connection.process_data_events() or replies) == [b"42"]


@pytest.mark.parametrize(
    "properties",
    [
        DeepHeaders(),
        pika.BasicProperties(headers={b"\xff": 1}),
        pika.BasicProperties(headers={"note": b"\xff"}),
        pika.BasicProperties(headers={"note": "x" * 100_000}),
        pika.BasicProperties(message_id=b"\xff"),
        pika.BasicProperties(content_type=b"\xff", reply_to=b"\xfe"),
    ],
    ids=["deep", "name", "value", "large", "id", "properties"],
)
def test_unusable_properties_are_kept_and_the_next_message_follows(rig, client, properties):
    consumer = rig.consumer()
    client.basic_publish("postroad", rig.channel, b"[1]", properties)
    rig.send(rig.envelope("next"))
    bad, good = take(consumer, 2)
    assert bool(bad.problem) == isinstance(properties, DeepHeaders)
    assert bad.envelope.body == b"[1]" or json.loads(bad.envelope.body)["body_base64"] == "WzFd"
    assert (good.envelope.id, good.problem) == ("next", None)
    if isinstance(properties, DeepHeaders):
        frame = json.loads(bad.envelope.headers["original"])["headers"]["amqp-header-frame"]
        assert b"".join(properties.encode()) in frame.encode(errors="surrogateescape")


def test_a_channel_lives_in_an_existing_queue_that_one_worker_reads(rig_for, rabbitmq, client):
    client.queue_declare("legacy orders", durable=True)
    rig = rig_for(rabbitmq.url, {"orders": Queue("legacy orders")})
    first, second = (rig.consumer(Interest("orders", "command")) for _ in range(2))
    sent = [rig.envelope(number, channel="orders", key="k") for number in range(6)]
    rig.send(*sent)
    assert [message.envelope for message in take(first, 6)] == sent
    first.close()
    assert ids(take(second, 6)) == list("012345")


def test_a_channel_lives_in_an_existing_exchange(rig_for, rabbitmq, client):
    rig = rig_for(rabbitmq.url, {"stock": Exchange("erp", "STOCK")})
    sent = rig.envelope(1, channel="stock")
    assert rig.publish(sent, rig.envelope(2), kind="event") == ["later", "confirmed"]
    with pytest.raises(BrokerUnavailable, match="no exchange 'erp'"):
        rig.consumer(Interest("stock", "event"))
    client.exchange_declare("erp", "direct", durable=True)
    consumer = rig.consumer(Interest("stock", "event"))
    rig.send(sent, kind="event")
    assert take(consumer, 1)[0].envelope == sent


def test_a_full_queue_refuses_for_now(rig, client):
    queue = client.queue_declare(
        "", exclusive=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"}
    )
    rig.send(rig.envelope(0), kind="event")  # makes the exchange
    client.queue_bind(queue.method.queue, "postroad", rig.channel)
    assert rig.publish(*(rig.envelope(n, key="k") for n in range(3))) == ["confirmed", "later", "later"]


def test_a_deleted_queue_is_an_outage_for_every_worker(rig, client):
    workers = [rig.consumer(), rig.consumer()]
    client.queue_delete(f"postroad.{rig.name}-service")
    for worker in workers:
        with pytest.raises(BrokerUnavailable):
            worker.receive(1, 60)
        worker.close()
    consumer = rig.consumer()
    rig.send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]


def test_many_takeovers_keep_the_order_and_use_nothing_up(rig_for, rabbitmq):
    with Proxy(rabbitmq) as proxy:
        rig = rig_for(f"{proxy.url}?prefetch=50")
        consumer = rig.consumer()
        rig.send(*(rig.envelope(number) for number in range(300)))
        stored = {}
        for takeover in range(30):  # RabbitMQ 4 drops a message after 20 by default
            for _ in range(2):
                stored.update(dict.fromkeys(ids(take(consumer, 1))))
                consumer.acknowledge()  # This makes the broker send another delivery.
            if takeover % 2:
                proxy.cut()
            consumer.close()
            consumer = rig.consumer()
        for _ in until(lambda: len(stored) == 300):
            stored.update(dict.fromkeys(ids(consumer.receive(50, 0.1))))
            consumer.acknowledge()
        assert list(stored) == [str(number) for number in range(300)]


def test_a_busy_key_keeps_its_order_through_a_queue_that_keeps_filling_up(rig, client):
    limited = {"x-queue-type": "quorum", "x-max-length": 10, "x-overflow": "reject-publish"}
    client.queue_declare(rig.name, durable=True, arguments=limited)
    client.exchange_declare("postroad", "topic", durable=True)
    client.queue_bind(rig.name, "postroad", rig.channel)
    sent, arrived = [rig.envelope(number, key="k") for number in range(1500)], []
    client.basic_consume(rig.name, lambda *message: arrived.append(message[2].message_id), auto_ack=True)

    def publish_all(left):
        for _ in until(lambda: not left):
            del left[: rig.publish(*left[:100]).count("confirmed")]

    with ThreadPoolExecutor() as threads:
        publishing = threads.submit(publish_all, list(sent))
        for _ in until(lambda: len(set(arrived)) == len(sent)):
            client.connection.process_data_events(0.01)
        publishing.result()
    assert list(dict.fromkeys(arrived)) == [envelope.id for envelope in sent]


def await_queue(rabbitmq, rig):
    def exists():
        with suppress(pika.exceptions.ChannelClosedByBroker):
            return watcher.channel().queue_declare(f"postroad.{rig.name}-service", passive=True)

    with pika.BlockingConnection(pika.URLParameters(rabbitmq.url)) as watcher:
        eventually(exists)


def test_a_broker_that_stalls_while_a_queue_settles_keeps_its_messages_in_a_crash(rabbitmq, rig_for):
    rig = rig_for(rabbitmq.url, settles=True)
    queue = f"postroad.{rig.name}-service"
    with ThreadPoolExecutor() as threads:
        consuming = threads.submit(rig.consumer)
        await_queue(rabbitmq, rig)
        eventually(lambda: rig.publish(rig.envelope(0, channel=channel_to(queue))) == ["confirmed"])
        with rabbitmq.frozen():
            assert not wait([consuming], timeout=2).done
        consumer = consuming.result()
    rig.send(rig.envelope(1))
    rabbitmq.kill()
    consumer.close()
    rabbitmq.start()
    assert ids(take(rig.consumer(), 2)) == ["0", "1"]


def test_a_queue_whose_creation_a_crash_interrupted_is_created_again(rabbitmq, rig_for):
    rig = rig_for(rabbitmq.url, settles=True)
    with ThreadPoolExecutor() as threads:
        consuming = threads.submit(rig.consumer)
        await_queue(rabbitmq, rig)
        assert rig.publish(rig.envelope(1)) == ["later"]
        rabbitmq.kill()
        with pytest.raises(BrokerUnavailable):
            consuming.result()
    rabbitmq.start()
    consumer = rig.consumer()
    rig_for(rabbitmq.url).send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]


def test_a_queue_that_is_deleted_while_it_settles_is_created_again(rabbitmq, rig_for, client):
    rig = rig_for(rabbitmq.url + "?settle=60", settles=True)
    with ThreadPoolExecutor() as threads:
        consuming = threads.submit(rig.consumer)
        await_queue(rabbitmq, rig)
        client.queue_delete(f"postroad.{rig.name}-service")
        with pytest.raises(BrokerUnavailable):
            consuming.result()
    rig.transport = rig_for(rabbitmq.url).transport
    consumer = rig.consumer()
    rig.send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]


def test_a_deleted_queue_must_settle_again(rig, client):
    queue = f"postroad.{rig.name}-service"
    rig.consumer().close()
    client.exchange_declare(name_for("settled", queue), passive=True)
    client.queue_delete(queue)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker):
        client.exchange_declare(name_for("settled", queue), passive=True)


def test_a_worker_gives_up_on_a_queue_that_another_never_finishes(rabbitmq, rig, client):
    lock = name_for("maker", f"postroad.{rig.name}-service")
    client.queue_declare(lock, exclusive=True)
    patient, rig.transport = rig.transport, open_transport(f"{rabbitmq.url}?timeout=2&settle=0")

    def gives_up():
        with pytest.raises(BrokerUnavailable, match="another worker is still creating"):
            rig.consumer()
        return True

    eventually(gives_up)  # On a busy machine, so short a timeout may first end the login.
    client.queue_delete(lock)
    rig.transport = patient
    consumer = rig.consumer()
    rig.send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]
