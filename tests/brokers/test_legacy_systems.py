"""A bus beside topics, exchanges and servers that were not made for it."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pika
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.brokers.foreign import create_topics, get, new_queue, produce
from tests.support.records import dead_letters
from tests.support.waiting import eventually
from torture.clock import Clock


def case(number, name="a"):
    return json.dumps({"case": name, "number": number})


def test_kafka_keys_and_headers_from_java_are_handled_in_order(private_kafka, kafka, cluster, new_site, ns):
    create_topics(cluster, **{f"{ns}_steps": 3})
    program = Path(__file__).with_name("JavaKeys.java")
    subprocess.run(
        [*kafka.java, program, cluster["bootstrap.servers"], f"{ns}_steps"], check=True, timeout=120
    )
    site = new_site("site", private_kafka.url, postgres=True).load("legacy", "steps").start()
    site.await_effects(20)
    keys = [(255).to_bytes(8), b"plain", b"k" * 300, bytes([0, 0, 0, 0, 7, 42])]
    assert site.by_key() == {key.hex(): [f"{number} ff00" for number in range(5)] for key in keys}


def test_rabbitmq_gives_a_binary_header_a_routing_key_and_an_unpacked_body(
    private_rabbitmq, client, new_site, ns
):
    site = new_site("site", private_rabbitmq.url).load("legacy", "steps").start().connected()
    properties = pika.BasicProperties(headers={"trace": b"\xff\x00"}, content_encoding="gzip")
    client.basic_publish("amq.topic", f"{ns}.north", gzip.compress(b'{"number": 1}'), properties)
    assert site.await_effects(1) == [(f"{ns}.north", "1 ff00")]


@pytest.mark.parametrize("on_postgres", [False, True])
def test_a_kafka_tombstone_or_bad_record_keeps_its_place_under_another_key(
    private_kafka, cluster, new_site, ns, on_postgres
):
    create_topics(cluster, **{f"{ns}_rows": 1})
    site = new_site("site", private_kafka.url, on_postgres).load("legacy", "rows").start().connected()

    def change(id, body):
        produce(cluster, f"{ns}_rows", body, f'{{"id":{id}}}')

    change(1, '{"id": 1, "name": "first"}')
    change(1, None)
    change(1, '{"id": 1, "name": "again"}')
    assert [value for _, value in site.await_effects(3)] == ["first", 'delete {"id":1}', "again"]

    change(1, "not JSON")
    change(1, '{"id": 1, "name": "behind a bad one"}')
    change(2, "not JSON, and the first of its key")
    change(2, '{"id": 2, "name": "behind that"}')
    change(3, '{"id": 3, "name": "free"}')
    assert site.await_effects(4)[3:] == [("row", "free")]
    eventually(lambda: [state for state, _, _ in site.unfinished()] == ["dead", "held"] * 2)


@pytest.mark.parametrize("options", ["", "&group.protocol=consumer"])
def test_a_key_keeps_its_order_across_kafka_topics_with_several_workers(
    kafka, cluster, new_site, ns, options
):
    create_topics(cluster, **{f"{ns}.opened": 3, f"{ns}.closed": 2})
    writer = new_site("writer", kafka.url).load("legacy")
    keys, expected = [f"k{number}" for number in range(20)], []

    def send(numbers):
        for number in numbers:
            cls = (writer.app.Opened, writer.app.Closed)[number % 2]
            writer.bus.send_many(cls(key, number) for key in keys)
            expected.append(f"{cls.__name__} {number}")

    send(range(10))
    writer.project.run_until_idle()
    url = f"{kafka.url}?timeout=20{options}"
    reader = new_site("reader", url, postgres=True).load("legacy", "cases").start("--workers=2")
    writer.start()
    send(range(10, 20))
    reader.await_effects(20 * len(keys), 120)
    assert reader.service.stop() == 0
    send(range(20, 24))
    eventually(lambda: not writer.unfinished())
    reader.project.run_until_idle()
    assert reader.by_key() == dict.fromkeys(keys, expected)
    assert f"{ns}.audited" not in AdminClient(cluster).list_topics(timeout=60).topics


@pytest.mark.skipif(sys.platform != "linux", reason="the clock is shifted by a preloaded library")
def test_a_key_keeps_its_order_across_kafka_topics_whatever_the_workers_clocks(kafka, new_site, tmp_path):
    writer = new_site("writer", kafka.url, postgres=True).load("legacy")
    clock, expected = Clock(tmp_path / "clock"), []
    # Kafka refuses a record that is stamped more than an hour ahead.
    for number, (cls, offset) in enumerate([(writer.app.Opened, 7200), (writer.app.Closed, -7200)]):
        clock.set(offset)
        writer.bus.send(cls("k", number))
        assert writer.project.start("--until-idle", env=clock.environment()).wait() == 0
        expected.append(f"{cls.__name__} {number}")
    reader = new_site("reader", kafka.url).load("legacy", "cases")
    reader.project.run_until_idle()
    assert reader.by_key() == {"k": expected}


def test_a_shared_kafka_topic_is_read_by_type_from_an_existing_groups_offset(
    private_kafka, cluster, new_site, ns
):
    topic = f"{ns}_crm"
    create_topics(cluster, **{topic: 1})
    for number, kind in enumerate(["open", "open", "close", "merge", "open"]):
        produce(
            cluster,
            topic,
            case(number, "b" if number > 2 else "a"),
            "b" if number > 2 else "a",
            {"kind": kind},
        )
    produce(cluster, topic, case(2), "a", {"kind": "close"})  # a duplicate, by its id
    produce(cluster, topic, case(5))
    with closing(Consumer(cluster | {"group.id": f"{ns} old"})) as old:
        old.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
        site = new_site("site", f"{private_kafka.url}&group.id={ns}%20old").load(
            "legacy", "cases", "in_a_shared_topic"
        )
        site.bus.send(site.app.Opened("local", 9))
        site.project.run_until_idle()
        assert old.get_watermark_offsets(TopicPartition(topic, 0), 60) == (0, 7)
        assert old.committed([TopicPartition(topic, 0)], 60)[0].offset == 7
    assert site.by_key() == {"a": ["Opened 1", "Closed 2"], "local": ["Opened 9"]}
    unknown, failed = (each.error for each in dead_letters(site.project))
    assert unknown.startswith("it fits no type: type= gave None") and "KeyError: 'kind'" in failed
    assert [state for state, _, _ in site.unfinished()] == ["dead", "held", "dead"]


def test_two_types_on_a_rabbitmq_fanout_exchange_are_told_apart_or_dead(
    private_rabbitmq, client, new_site, ns
):
    client.exchange_declare(f"{ns}_crm", "fanout")
    site = (
        new_site("site", private_rabbitmq.url)
        .load("legacy", "cases", "on_a_fanout_exchange")
        .start()
        .connected()
    )
    for number, (routing_key, type) in enumerate(
        [("", "Closed"), ("", None), (f"{ns}.closed", None), ("", f"{ns}.opened")]
    ):
        client.basic_publish(f"{ns}_crm", routing_key, case(number), pika.BasicProperties(type=type))
    assert [value for _, value in site.await_effects(3)] == ["Closed 0", "Closed 2", "Opened 3"]
    [letter] = dead_letters(site.project)
    assert "fits no single type" in letter.error and letter.body["number"] == 1


def test_a_rabbitmq_exchange_is_read_through_another_and_after_it_is_declared_again(
    private_rabbitmq, rabbitmq, client, new_site, ns
):
    client.exchange_declare(f"{ns}_crm", "fanout")
    client.exchange_declare(f"{ns}_upstream", "topic")
    site = new_site("site", private_rabbitmq.url).load("legacy", "cases", "by_routing_key", KEY="")
    site.start().connected()
    client.exchange_delete(f"{ns}_crm")
    client.exchange_declare(f"{ns}_crm", "fanout")
    client.exchange_bind(f"{ns}_crm", f"{ns}_upstream", "#")
    eventually(
        lambda: f"{ns}_crm\tpostroad.{ns}-site" in bindings(rabbitmq, "source_name", "destination_name")
    )
    for number, routing_key in enumerate([f"{ns}.closed", "any.thing", ""]):
        client.basic_publish(f"{ns}_upstream", routing_key, case(number))
    assert site.await_effects(2) == [("a", "Opened 1"), ("a", "Opened 2")]
    [letter] = dead_letters(site.project)
    assert "nothing tells which binding" in letter.error
    assert f"no handler takes '{ns}.misspelt'" in site.service.log


def bindings(rabbitmq, *columns):
    return rabbitmq.control("list_bindings", *columns)


def test_a_changed_rabbitmq_routing_key_takes_the_old_ones_messages_no_more(
    private_rabbitmq, rabbitmq, client, new_site, ns
):
    client.exchange_declare(f"{ns}_crm", "topic")
    site = new_site("site", private_rabbitmq.url).load("legacy", "ledger", "by_routing_key", KEY="old")
    site.project.run_until_idle()
    client.basic_publish(f"{ns}_crm", "old", case(1))
    site.load("legacy", "ledger", "by_routing_key", KEY="new").start().connected()
    eventually(lambda: f"{ns}_crm\told" not in bindings(rabbitmq, "source_name", "routing_key"))
    for number, routing_key in (2, "old"), (3, "new"):
        client.basic_publish(f"{ns}_crm", routing_key, case(number))
    assert site.await_effects(1) == [("ledger", "3")]
    [letter] = dead_letters(site.project)
    assert letter.error.startswith("its routing key 'old' is not that of")


def test_another_types_kafka_tombstone_is_skipped(private_kafka, cluster, new_site, ns):
    create_topics(cluster, **{f"{ns}_rows": 1})
    for key, headers in ("1", {"kind": "invoice"}), ("2", {"kind": "row"}), ("3", None):
        produce(cluster, f"{ns}_rows", None, key, headers)
    site = new_site("site", private_kafka.url).load("legacy", "rows_among_others")
    site.project.run_until_idle()
    assert sorted(site.by_key()["row"]) == ["delete 2", "delete 3"]


def test_a_classic_rabbitmq_server_is_asked_and_answers(private_rabbitmq, client, new_site, ns):
    client.queue_declare(f"{ns} prices", durable=True)
    client.queue_declare(
        f"postroad.{ns}-site", durable=True
    )  # made by an administrator, with other arguments
    site = new_site("site", private_rabbitmq.url).load("legacy", "asks_a_classic_server").start().connected()

    def answer(cents, copies_headers=False):
        request, _ = get(client, f"{ns} prices")
        headers = request.headers if copies_headers else None
        for _ in range(2):
            properties = pika.BasicProperties(correlation_id=request.correlation_id, headers=headers)
            client.basic_publish(
                "", request.reply_to, json.dumps({"cents": cents}), properties, mandatory=True
            )
        return request

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(
            site.bus.request, site.app.Price("nut"), site.app.Quote, timeout=100, expires=600
        )
        assert 0 < int(answer(5, copies_headers=True).expiration) <= 600_000
        assert asking.result() == site.app.Quote(5)
    site.bus.send(site.app.Price("bolt"), reply_to=site.app.Quote)
    answer(7)
    client.basic_publish("", f"postroad.{ns}-site", "{}", pika.BasicProperties(correlation_id="nobody's"))
    [letter] = eventually(lambda: dead_letters(site.project))
    eventually(lambda: len(site.unfinished()) == 1)
    assert "names 0 requests" in letter.error and site.effects() == [("quote", "7")]


def test_a_classic_rabbitmq_caller_gets_an_empty_answer(private_rabbitmq, client, new_site, ns):
    client.queue_declare(f"{ns} prices", durable=True)
    properties = pika.BasicProperties(reply_to=(replies := new_queue(client)), correlation_id="call")
    client.basic_publish("", f"{ns} prices", '{"sku": "nut"}', properties)
    new_site("site", private_rabbitmq.url).load("legacy", "answers_nothing").start()
    reply, body = get(client, replies)
    assert (reply.correlation_id, body) == ("call", b"{}")


def test_masstransits_envelope_comes_through_rabbitmq_once(private_rabbitmq, client, new_site, ns):
    exchange = f"{ns}.Contracts:OrderSubmitted"
    client.exchange_declare(exchange, "fanout")
    site = new_site("site", private_rabbitmq.url).load("legacy", "beside_masstransit").start().connected()
    for number in (1, 1, 2):
        envelope = {
            "messageId": f"m{number}",
            "messageType": [f"urn:message:{exchange}"],
            "message": {"orderId": "o1", "customerNumber": f"c{number}"},
            "headers": {},
        }
        properties = pika.BasicProperties("application/vnd.masstransit+json", message_id=f"m{number}")
        client.basic_publish(exchange, "", json.dumps(envelope), properties)
    assert site.await_effects(2) == [("o1", "c1"), ("o1", "c2")]


def test_a_services_rabbitmq_queue_may_be_made_by_its_administrator(private_rabbitmq, client, new_site, ns):
    client.queue_declare(f"postroad.{ns}-site", durable=True, arguments={"x-max-length": 1000})
    site = new_site("site", private_rabbitmq.url).load("legacy", "ledger")
    site.project.run_until_idle()
    client.basic_publish("postroad", f"{ns}.opened", case(1))
    assert site.start().await_effects(1) == [("ledger", "1")]
