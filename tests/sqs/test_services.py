"""The applications that the other brokers' tests run, unchanged, in real workers."""

import json

import pytest
from servers import Proxy

from postroad import RequestFailed
from postroad.brokers import Interest, open_transport
from tests.brokers.services import Site, numbered
from tests.support.waiting import eventually


@pytest.fixture
def new_site(url, ns, tmp_path, new_project):
    return lambda name, broker=url: Site(new_project(f"sqlite:///{tmp_path / name}.db"), ns, name, broker)


def test_commands_wait_for_their_handler_and_its_events_come_back_in_key_order(new_site, aws, ns):
    on_defaults = f"{aws.url}&prefix={ns}"
    shop = new_site("shop", on_defaults).load("payments", "shop").start().connected()
    shop.pay(range(60), keys=5)
    eventually(lambda: ("waiting", None, 0) in shop.unfinished())
    bank = new_site("bank", on_defaults).load("payments", "bank").start("--workers=2")
    shop.await_effects(60)
    assert shop.by_key() == bank.by_key() == numbered(60, 5)


def test_requests_faults_splits_and_tenders_cross(new_site):
    front = new_site("front").load("conversation", "front").start()
    back = new_site("back").load("conversation", "back").start()
    front.connected(), back.connected()
    bus, app = front.bus, front.app
    bus.send_many([app.Order([1, 2, 3]), app.Tender(6)])
    assert bus.request(app.Ask(21), app.Answer, timeout=60) == app.Answer(42)
    with pytest.raises(RequestFailed, match="too small"):
        bus.request(app.Ask(-1), timeout=60)
    assert sorted(front.await_effects(2)) == [("group", "[10, 20, 30]"), ("offers", "[7]")]


def test_a_killed_workers_messages_come_again_in_key_order(new_site, url, sqs, ns):
    bank = new_site("bank", f"{url}&visibility=3").load("payments", "bank_with_max_pending_5")
    bank.bus.register()
    bank.project.query("update postroad.subscription set paused = true where name = 'pay'")
    open_transport(url).declare(f"{ns}-bank", [Interest(f"{ns}.pay", "command")])
    shop = new_site("shop").load("payments")
    shop.pay(range(40), keys=2)
    shop.project.run_until_idle()

    def counts():
        queue = sqs.get_queue_url(QueueName=f"{ns}-{ns}-bank.fifo")["QueueUrl"]
        found = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
        return [int(found[f"ApproximateNumberOfMessages{name}"]) for name in ("", "NotVisible")]

    bank.start()
    eventually(lambda: counts() == [30, 5])  # It has stored five, and holds five for which there is no room.
    bank.service.kill()
    bank.project.query("update postroad.subscription set paused = false")
    bank.project.run_until_idle()
    assert bank.by_key() == numbered(40, 2)


def test_an_outage_is_reported_and_loses_nothing(new_site, aws, url):
    with Proxy(aws.queues) as proxy:
        proxied = f"{url.replace(aws.queues.url, proxy.url)}&visibility=3"
        bank = new_site("bank", proxied).load("payments", "bank").start().connected()
        proxy.cut(new=True)
        eventually(lambda: any("is unreachable" in str(each) for each in bank.health("intake%")))
        shop = new_site("shop").load("payments")
        shop.pay(range(20), keys=2)
        shop.project.run_until_idle()
        proxy.restore()
        bank.await_effects(20)
    assert bank.by_key() == numbered(20, 2)


def test_a_handler_takes_another_systems_messages_from_a_topic(new_site, sns, sqs, ns):
    incoming, outgoing = (sns.create_topic(Name=f"{ns}_{name}")["TopicArn"] for name in ("IN", "OUT"))
    ledger = sqs.create_queue(QueueName=f"{ns}_ledger")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=ledger, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    sns.subscribe(TopicArn=outgoing, Protocol="sqs", Endpoint=arn, Attributes={"RawMessageDelivery": "true"})
    bank = new_site("bank").load("payments", "bank", "in_existing_topics").start().connected()
    sns.publish(TopicArn=incoming, Message=json.dumps({"id": "p1", "account": "a1", "number": 7}))
    assert bank.await_effects(1) == [("a1", "7")]
    [message] = eventually(lambda: sqs.receive_message(QueueUrl=ledger).get("Messages"))
    assert json.loads(message["Body"]) == {"account": "a1", "number": 7}
