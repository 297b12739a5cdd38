"""What waits in a broker, what the broker drops, and reading it again."""

import json
from contextlib import closing

import pika
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from starlette.testclient import TestClient

from postroad import Envelope
from postroad.brokers.protocol import CONFIRMED, Departure, Interest
from postroad.brokers.transports.kafka.transport import Kafka
from postroad.console import Console
from tests.brokers.foreign import create_topics
from tests.support.records import dead_letters
from tests.support.waiting import eventually


def publish(request, broker, channel, numbers):
    bodies = [json.dumps({"case": "a", "number": number}) for number in numbers]
    if broker.url.startswith("amqp"):
        for body in bodies:
            request.getfixturevalue("client").basic_publish("postroad", channel, body)
    else:
        producer = Producer(request.getfixturevalue("cluster"))
        for body in bodies:
            producer.produce(channel, body, "a", partition=0)
        assert producer.flush(60) == 0


def test_status_shows_a_brokers_backlog_with_and_without_a_worker(broker, new_site, request, ns):
    site = new_site("site", broker.url).load("legacy", "ledger", MAX_PENDING=5)
    site.project.run_until_idle()
    publish(request, broker, f"{ns}.opened", range(500))

    def check(*options):
        done = site.project.postroad("status", "--check", "--json", *options, check=False)
        report = json.loads(done.stdout)
        return (
            done.returncode,
            sum(sum(each["messages"].values()) for each in report["brokers"]),
            report["alarms"],
        )

    assert check("--broker", broker.url) == (1, 500, [f"{ns}-site has no worker: start `postroad run`"])
    site.project.postroad("pause", "book")
    site.start()
    eventually(lambda: site.project.query("select 1 from postroad.broker where behind_since is not null"))
    code, waiting, alarms = check("--max-lag", 0)
    assert code == 1 and 480 <= waiting <= 500 and any("has been behind" in each for each in alarms)
    with closing(Console(site.project.url, token="t" * 32)) as console:
        browser = TestClient(
            console, headers={"authorization": f"Bearer {'t' * 32}"}, base_url="http://localhost"
        )
        assert f'postroad_broker_messages{{broker="{broker.url[:4]}' in browser.get("/metrics").text
        assert "Waiting in brokers" in browser.get("/workers").text and " wait in " in browser.get("/").text
    site.project.postroad("resume", "book")
    site.await_effects(500)
    eventually(lambda: check() == (0, 0, []))


@pytest.mark.parametrize("roles", [["ledger"], ["ledger", "cases"]], ids=["one topic", "merged"])
def test_records_that_kafka_deleted_unread_are_a_dead_letter(
    private_kafka, cluster, new_site, request, ns, roles
):
    topic = f"{ns}.opened"
    site = new_site("site", f"{private_kafka.url}&partitions=1").load("legacy", *roles)
    create_topics(cluster, **{topic: 1})
    publish(request, private_kafka, topic, range(5))
    site.project.run_until_idle()
    publish(request, private_kafka, topic, range(5, 102))
    admin = AdminClient(cluster)
    for deletion in admin.delete_records([TopicPartition(topic, 0, 100)]).values():
        deletion.result()
    for _ in range(2):
        site.project.run_until_idle()
    [letter] = dead_letters(site.project)
    assert f"deleted 95 record(s) of {topic!r} before they were read, at offsets 5 to 99" in letter.error
    assert site.by_key()["ledger"] == ["0", "1", "2", "3", "4", "100", "101"]


def test_kafka_is_read_without_a_reply_topic(private_kafka, cluster, new_site, request, ns):
    create_topics(cluster, **{f"{ns}.opened": 1})
    publish(request, private_kafka, f"{ns}.opened", [1])
    site = new_site("site", f"{private_kafka.url}&create_topics=false").load("legacy", "ledger")
    site.project.run_until_idle()
    assert site.effects() == [("ledger", "1")]


def test_rabbitmqs_delivery_limit_drops_nothing_at_max_pending(private_rabbitmq, client, new_site, ns):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 3}
    client.queue_declare(f"{ns} opened", durable=True, arguments=arguments)
    for number in range(50):
        body = json.dumps({"case": "a", "number": number})
        client.basic_publish("", f"{ns} opened", body, pika.BasicProperties(message_id=str(number)))
    site = new_site("site", private_rabbitmq.url).load("legacy", "ledger", "in_a_quorum_queue", MAX_PENDING=5)
    site.bus.register()
    site.project.postroad("pause", "book")
    for _ in range(6):
        site.start()
        eventually(lambda: "connected" in site.service.log and len(site.unfinished()) >= 5)
        site.service.kill()
    site.project.postroad("resume", "book")
    site.start().await_effects(50)
    assert site.by_key() == {"ledger": [str(number) for number in range(50)]}


@pytest.mark.parametrize(("role", "name"), [("ledger", "book"), ("auditor", "audit")])
def test_unsubscribing_removes_the_rabbitmq_binding(private_rabbitmq, rabbitmq, new_site, ns, role, name):
    def is_bound():
        bindings = rabbitmq.control("list_bindings", "destination_name", "routing_key")
        return f"postroad.{ns}-site\t{ns}." in bindings

    site = new_site("site", private_rabbitmq.url).load("legacy", role)
    site.project.run_until_idle()
    site.load("legacy").start().connected()
    eventually(lambda: site.project.query("select 1 from postroad.broker where measured_at is not null"))
    assert is_bound()
    site.project.postroad("unsubscribe", name, "--force")
    eventually(lambda: not is_bound())


@pytest.mark.parametrize("on_postgres", [False, True])
def test_a_replay_from_kafka_rebuilds_one_subscription_in_order(private_kafka, new_site, ns, on_postgres):
    writer = new_site("writer", f"{private_kafka.url}&partitions=2").load("legacy")
    site = new_site("site", private_kafka.url, on_postgres).load("legacy", "cases", "ledger")
    expected = []

    def send(numbers):
        for number in numbers:
            cls = (writer.app.Opened, writer.app.Closed)[number % 2]
            writer.bus.send_many(cls(key, number) for key in "abc")
            expected.append(f"{cls.__name__} {number}")
        writer.project.run_until_idle()

    send(range(10))
    site.bus.register()
    assert "no worker of" in site.project.postroad("replay", "book", "--from-broker", check=False).stderr
    site.project.run_until_idle()
    site.project.query("delete from postroad.message")  # as after the retention
    send(range(10, 14))
    site.project.run_until_idle()  # handled, and still in the log
    site.project.postroad("pause", "follow")
    send(range(14, 18))
    site.project.run_until_idle()  # queued
    send(range(18, 22))  # still in Kafka

    site.project.query("delete from effect where key <> 'ledger'")
    site.project.postroad("replay", "follow", "--from-broker")
    site.project.postroad("resume", "follow")
    site.project.run_until_idle("--workers=2")
    effects = site.by_key()
    assert sorted(map(int, effects.pop("ledger"))) == [number for number in range(0, 22, 2) for _ in "abc"]
    assert (effects, site.unfinished()) == (dict.fromkeys("abc", expected), [])


def replay(site, name):
    site.project.postroad("replay", name, "--from-broker")
    site.project.run_until_idle()


@pytest.mark.parametrize("on_postgres", [False, True])
def test_replays_from_kafka_neither_double_nor_bring_back_an_event(private_kafka, new_site, ns, on_postgres):
    site = new_site("site", private_kafka.url, on_postgres).load("legacy", "ledger")
    site.bus.register()
    site.bus.send_many(site.app.Opened(key, number) for number, key in enumerate("aab"))
    site.project.run_until_idle()
    site.project.query("delete from effect")
    site.project.postroad("pause", "book")
    replay(site, "book")
    site.project.postroad("replay", "book", "--since", "2020-01-01")
    replay(site, "book")
    site.project.query("delete from postroad.message where scope not like ' replay%'")  # as if pruned
    site.project.postroad("erase", "--key", "b", "--yes")
    replay(site, "book")
    site.project.postroad("resume", "book")
    site.project.run_until_idle()
    assert site.by_key() == {"ledger": ["0", "1"]}


def test_a_replay_from_kafka_waits_for_the_services_own_events(private_kafka, new_site, ns):
    site = new_site("site", private_kafka.url).load("legacy", "ledger")
    site.bus.register()
    site.bus.send(site.app.Opened("a", 1))
    site.project.run_until_idle()
    site.project.query("delete from effect")
    for name in ("book", "postroad.relay"):
        site.project.postroad("pause", name)
    site.bus.send(site.app.Opened("a", 2))
    site.project.postroad("replay", "book", "--from-broker")
    site.project.postroad("resume", "book")
    site.start()
    eventually(lambda: "the replay waits for the relay" in site.service.log)
    site.project.postroad("resume", "postroad.relay")
    site.await_effects(2)
    assert site.by_key() == {"ledger": ["1", "2"]}


@pytest.mark.parametrize("has_aliases", [True, False])
def test_a_kafka_replay_that_begins_with_a_tombstone_keeps_one_key(
    private_kafka, cluster, new_site, ns, has_aliases
):
    def take_in(*bodies):
        producer = Producer(cluster)
        for body in bodies:
            producer.produce(f"{ns}_rows", body and json.dumps({"id": 7, "name": body}), "row-7")
        assert producer.flush(60) == 0
        site.project.run_until_idle()

    create_topics(cluster, **{f"{ns}_rows": 1})
    site = new_site("site", private_kafka.url).load("legacy", "rows")
    take_in(None, "first")
    take_in("second")
    if not has_aliases:
        site.project.query("delete from postroad.state")
    site.project.postroad("pause", "mirror")
    replay(site, "mirror")
    take_in("third")
    keys = [key for (key,) in site.project.query("select key from postroad.delivery")]
    assert len(keys) == 4 and len(set(keys)) == 1


def test_a_kafka_pattern_keeps_a_keys_order_when_a_topic_is_new(private_kafka, ns):
    transport = Kafka(private_kafka.url)
    transport.ordered_channels = frozenset({f"{ns}.*"})
    received = []

    def publish_to(*names):
        for name in names:
            channel = f"{ns}.{name}"
            envelope = Envelope(id=name, channel=channel, type=channel, source="a", key="k", body=b"{}")
            assert publisher.publish([Departure(envelope, "event")]) == [CONFIRMED]

    def has_received(count):
        received.extend(each.envelope.id for each in consumer.receive(100, 0.2))
        consumer.acknowledge()
        return len(received) >= count

    with closing(transport.publisher()) as publisher:
        publish_to("a", "b")
        with closing(transport.consumer(ns, [Interest(f"{ns}.*", "event")])) as consumer:
            eventually(lambda: has_received(2))
            publish_to("new", "a")
            eventually(lambda: has_received(4))
    assert received == ["a", "b", "new", "a"]


@pytest.mark.parametrize("roles", [["ledger"], ["ledger", "cases"]], ids=["one topic", "merged"])
def test_kafkas_transactions_leave_no_backlog(private_kafka, cluster, new_site, ns, roles):
    create_topics(cluster, **{f"{ns}.opened": 1})
    producer = Producer(cluster | {"transactional.id": ns})
    producer.init_transactions(60)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(f"{ns}.opened", json.dumps({"case": "a", "number": number}), "a")
        assert producer.flush(60) == 0
        end(60)
    site = new_site("site", private_kafka.url).load("legacy", *roles).start()
    with closing(Consumer(cluster | {"group.id": f"postroad.{ns}-site"})) as group:
        eventually(lambda: group.committed([TopicPartition(f"{ns}.opened", 0)], 60)[0].offset == 4)
    eventually(lambda: site.by_key().get("ledger") == ["0"])
