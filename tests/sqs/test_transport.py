"""What the conformance suite leaves to each transport."""

import json
from contextlib import closing

import pytest

from postroad.brokers import Backlog, BrokerUnavailable, Interest, Queue, Topic
from postroad.brokers.conformance import consume, ids, take, until
from postroad.brokers.transports.sqs import consumer as consumer_module
from postroad.brokers.transports.sqs.client import Client
from postroad.brokers.transports.sqs.topology import Topology
from tests.support.waiting import eventually

FIFO_QUEUE, FIFO_TOPIC = {"FifoQueue": "true"}, {"FifoTopic": "true"}
ATTRIBUTES = {
    "region": {"DataType": "String", "StringValue": "Köln"},
    "count": {"DataType": "Number", "StringValue": "7"},
    "signature": {"DataType": "Binary", "BinaryValue": b"\xff\x00"},
}
RAW_HEADERS = {"region": "Köln".encode(), "count": b"7", "signature": b"\xff\x00"}
ORDERS = Interest("orders", "command")


def subscriptions(sns, ns):
    topic = sns.create_topic(Name=f"{ns}.fifo", Attributes=FIFO_TOPIC)["TopicArn"]
    return sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]


def test_a_new_queue_keeps_messages_for_14_days_and_has_no_redrive_policy(rig, ns, monkeypatch):
    requests = {}

    def record(client, action, call=Client.sqs, **parameters):
        requests[action] = parameters
        return call(client, action, **parameters)

    monkeypatch.setattr(Client, "sqs", record)  # ElasticMQ accepts these attributes, but does not keep them.
    rig.transport.declare("bank", [ORDERS])
    attributes = requests["create_queue"]["Attributes"]
    [permission] = json.loads(attributes.pop("Policy"))["Statement"]
    assert attributes == {"FifoQueue": "true", "MessageRetentionPeriod": "1209600"}
    assert permission["Resource"] == f"arn:aws:sqs:eu-west-1:123456789012:{ns}-bank.fifo"
    assert permission["Condition"]["ArnEquals"] == {
        "aws:SourceArn": f"arn:aws:sns:eu-west-1:123456789012:{ns}.fifo"
    }


def test_a_service_may_have_more_channels_than_a_filter_policy_has_values(rig):
    consumer = rig.consumer(*(Interest(f"c{number}", "command") for number in range(400)))
    rig.send(rig.envelope(1, channel="c399"))
    assert ids(take(consumer, 1)) == ["1"]


def test_a_declaration_that_another_worker_overwrites_is_made_again(rig, monkeypatch):
    overwritten = []

    def overwrite_once(topology, subscription, inbox, interests, write=Topology._set_interests):
        write(topology, subscription, inbox, interests)
        if not overwritten:
            overwritten.append(True)
            write(topology, subscription, inbox, [Interest("refunds", "command")])

    monkeypatch.setattr(Topology, "_set_interests", overwrite_once)
    rig.transport.declare("bank", [ORDERS])
    rig.send(rig.envelope(1, channel="orders"), rig.envelope(2, channel="refunds"))


def test_a_busy_publisher_knows_of_a_service_once_it_has_declared_or_withdrawn(new_rig):
    rig = new_rig("&settle=1")
    first, second = Interest("first", "event"), Interest("second", "event")
    rig.transport.declare(f"{rig.name}-service", [first])
    rig.send(rig.envelope("unheard", channel="second", key="k"), kind="event")
    consumer = rig.consumer(second, ORDERS)
    rig.send(rig.envelope("heard", channel="second", key="k"), kind="event")
    assert ids(consume(consumer, 1)) == ["heard"]
    rig.transport.withdraw(f"{rig.name}-service", ["orders"])
    assert rig.publish(rig.envelope(1, channel="orders")) == ["later"]
    rig.send(rig.envelope("kept", channel="first"), kind="event")
    assert ids(take(consumer, 1)) == ["kept"]


def test_the_same_id_with_another_body_arrives_within_the_deduplication_window(rig):
    consumer = rig.consumer()
    for body in b"1", b"1", b"2":
        rig.send(rig.envelope("same", key="k", body=body))
    assert [each.envelope.body for each in consume(consumer, 2)] == [b"1", b"2"]


def test_large_messages_are_spread_over_requests_and_one_over_a_mebibyte_is_refused(rig):
    consumer = rig.consumer()
    large = [rig.envelope(number, body=b"x" * 100_000) for number in range(4)]
    assert rig.publish(*large, rig.envelope(4, body=b"x" * 2**20)) == ["confirmed"] * 4 + ["undeliverable"]
    assert sorted(ids(consume(consumer, 4))) == ["0", "1", "2", "3"]


def test_a_request_that_is_refused_whole_costs_only_the_message_at_fault(rig, monkeypatch):
    def refuse(client, action, call=Client.sns, **parameters):
        if any(each["Message"] == "bad" for each in parameters.get("PublishBatchRequestEntries", [])):
            raise client.refusal(action, "InvalidParameter", "Invalid parameter: Message", True)
        return call(client, action, **parameters)

    monkeypatch.setattr(Client, "sns", refuse)  # moto refuses only single entries.
    consumer = rig.consumer()
    batch = rig.envelope(1, key="a", body=b"bad"), rig.envelope(2, key="b"), rig.envelope(3, key="a")
    assert rig.publish(*batch) == ["undeliverable", "confirmed", "later"]
    assert ids(take(consumer, 1)) == ["2"]


def test_a_held_batch_is_extended_past_its_visibility_timeout(new_rig, monkeypatch):
    extensions = []

    def record(client, action, call=Client.sqs, **parameters):
        response = call(client, action, **parameters)
        if action == "change_message_visibility_batch":
            extensions.extend(parameters["Entries"][0]["VisibilityTimeout"] for _ in response["Successful"])
        return response

    monkeypatch.setattr(Client, "sqs", record)
    rig = new_rig("&visibility=2")
    holder = rig.consumer()
    rig.send(rig.envelope(1))
    take(holder, 1)
    eventually(lambda: extensions[:4] == [2] * 4)  # The holder makes no call meanwhile.
    holder.acknowledge()
    for _ in until(holder.is_drained):
        assert holder.receive(10, 0.1) == []


def test_a_consumer_is_not_drained_while_another_holds_a_message(rig):
    holder = rig.consumer()
    rig.send(rig.envelope(1))
    take(holder, 1)
    other = rig.consumer()
    assert other.receive(10, 1.5) == []
    assert not other.is_drained()
    holder.close()
    [received] = take(other, 1)
    assert received.redelivered


def test_a_deleted_subscription_is_noticed_and_made_again(rig, sns, ns, monkeypatch):
    consumer = rig.consumer()
    [subscription] = subscriptions(sns, ns)
    sns.unsubscribe(SubscriptionArn=subscription["SubscriptionArn"])
    assert rig.publish(rig.envelope(1)) == ["later"]
    monkeypatch.setattr(consumer_module, "_SUBSCRIPTION_CHECK_SECONDS", 0)
    with pytest.raises(BrokerUnavailable, match="does not exist"):
        consumer.receive(1, 0)
    consumer = rig.consumer()
    rig.send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]


def test_a_command_waits_while_its_services_queue_is_deleted(rig, sqs, ns):
    rig.transport.declare("bank", [ORDERS])
    sqs.delete_queue(QueueUrl=sqs.get_queue_url(QueueName=f"{ns}-bank.fifo")["QueueUrl"])
    assert rig.publish(rig.envelope(1, channel="orders")) == ["later"]
    with closing(rig.transport.consumer("bank", [ORDERS])) as consumer:
        rig.send(rig.envelope(1, channel="orders"))
        assert ids(take(consumer, 1)) == ["1"]


def test_the_monitor_counts_each_queue_that_exists(new_rig, sqs, ns):
    rig = new_rig(routes={"orders": Queue(f"{ns}_in")})
    own = Interest(rig.channel, "command")
    with closing(rig.transport.monitor("bank", [own, ORDERS])) as monitor:
        assert monitor.backlogs() == []
        sqs.create_queue(QueueName=f"{ns}_in")
        rig.transport.declare("bank", [own, ORDERS])
        rig.send(*map(rig.envelope, range(3)), rig.envelope(3, channel="orders"))
        assert monitor.backlogs() == [Backlog(f"{ns}-bank.fifo", 3), Backlog(f"{ns}_in", 1)]


def test_a_plain_message_in_a_bound_queue_keeps_its_group_and_attributes(new_rig, sqs, ns):
    queue = sqs.create_queue(QueueName=f"{ns}_in.fifo", Attributes=FIFO_QUEUE)["QueueUrl"]
    rig = new_rig(routes={"orders": Queue(f"arn:aws:sqs:eu-west-1:123456789012:{ns}_in.fifo")})
    sent = sqs.send_message(
        QueueUrl=queue,
        MessageBody='{"n": 1}',
        MessageAttributes=ATTRIBUTES,
        MessageGroupId="a1",
        MessageDeduplicationId="d1",
    )
    [received] = take(rig.consumer(ORDERS), 1)
    envelope, raw = received.envelope, received.raw
    assert (envelope.id, envelope.channel, envelope.key) == (sent["MessageId"], "orders", "a1")
    assert (envelope.data, envelope.headers) == ({"n": 1}, {"region": "Köln", "count": "7"})
    assert (raw.key, raw.headers, raw.properties["MessageDeduplicationId"]) == (b"a1", RAW_HEADERS, "d1")


@pytest.mark.parametrize("suffix", ["", ".fifo"])
def test_a_bound_topics_notification_is_unwrapped(new_rig, sns, ns, suffix):
    topic = sns.create_topic(Name=f"{ns}_in{suffix}", Attributes=FIFO_TOPIC if suffix else {})["TopicArn"]
    rig = new_rig(routes={"orders": Topic(f"{ns}_in{suffix}")})
    assert rig.publish(rig.envelope(1, channel="orders")) == ["later"]
    consumer = rig.consumer(ORDERS)
    order = {"MessageGroupId": "a1", "MessageDeduplicationId": "d1"} if suffix else {}
    sent = sns.publish(
        TopicArn=topic, Message='{"n": 1}', Subject="New", MessageAttributes=ATTRIBUTES, **order
    )
    [received] = consume(consumer, 1)
    envelope, raw = received.envelope, received.raw
    assert (envelope.id, envelope.data, envelope.key) == (
        sent["MessageId"],
        {"n": 1},
        order.get("MessageGroupId"),
    )
    assert (raw.headers, raw.properties["Subject"], raw.properties["TopicArn"]) == (RAW_HEADERS, "New", topic)

    own = rig.envelope(2, channel="orders", body=b"\xff", content_type=None, headers={"n": 1})
    rig.send(own)
    assert consume(consumer, 1)[0].envelope == own
    rig.transport.withdraw(f"{rig.name}-service", ["orders"])
    assert sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"] == []


def test_another_system_reads_a_message_in_its_own_queue(new_rig, sqs, ns):
    queue = sqs.create_queue(QueueName=f"{ns}_out")["QueueUrl"]
    rig = new_rig(routes={"orders": Queue(f"{ns}_out")})
    rig.send(rig.envelope("o1", channel="orders", body=b'{"n":1}', key="k"))
    [message] = sqs.receive_message(QueueUrl=queue, MessageAttributeNames=["All"])["Messages"]
    assert (message["Body"], message["MessageAttributes"]["ce_id"]["StringValue"]) == ('{"n":1}', "o1")


@pytest.mark.parametrize("place", [Queue("missing"), Topic("missing")])
def test_a_missing_place_is_named_and_holds_up_no_other_channel(new_rig, place):
    rig = new_rig(routes={"orders": place})
    rig.transport.declare("bank", [Interest(rig.channel, "command")])
    assert rig.publish(rig.envelope(1, channel="orders"), rig.envelope(2)) == ["later", "confirmed"]
    with pytest.raises(BrokerUnavailable, match=r"missing .*does not exist"):
        rig.consumer(ORDERS)


def test_a_stray_message_in_a_services_own_queue_is_a_dead_letter(rig, sqs, ns):
    consumer = rig.consumer()
    queue = sqs.get_queue_url(QueueName=f"{ns}-{rig.name}-service.fifo")["QueueUrl"]
    sqs.send_message(QueueUrl=queue, MessageBody="hello", MessageGroupId="g", MessageDeduplicationId="d")
    [received] = take(consumer, 1)
    assert received.envelope.body == b"hello"
    assert "without a channel" in received.problem
