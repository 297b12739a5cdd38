"""Services with separate stores, on each broker."""

import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import pytest

from postroad import Envelope, RequestFailed
from postroad.brokers import Interest, open_transport
from postroad.brokers.conformance import until
from tests.brokers.services import numbered
from tests.support.waiting import eventually


@pytest.mark.parametrize("sender_on_postgres", [False, True], ids=["sqlite", "postgres"])
def test_commands_wait_visibly_for_a_broker_and_then_for_their_queue(broker, new_site, sender_on_postgres):
    shop = new_site("shop", broker.url, sender_on_postgres).load("payments", "shop")
    shop.bus.use_broker(None)
    shop.pay(range(25), keys=5)
    shop.bus.use_broker(broker.url)
    shop.pay(range(25, 50), keys=5)
    shop.start()
    eventually(lambda: sorted(shop.unfinished()) == [("held", None, 0)] * 45 + [("waiting", None, 0)] * 5)
    far_off = "update postroad.delivery set due_at = due_at + 600 where due_at > ?"
    shop.project.query(far_off, time.time() + 6)  # Now only the probe can wake the other keys.

    bank = new_site("bank", broker.url, not sender_on_postgres).load("payments", "bank", "shop").start()
    bank.connected()
    shop.await_effects(50)
    assert shop.by_key() == numbered(50, 5)
    bank.await_effects(100)
    for site in shop, bank:
        eventually(lambda site=site: site.unfinished() == [])
    assert bank.service.stop() == 0
    bank.project.run_until_idle()  # By now its own events have come back.
    assert len(bank.effects()) == 100


def test_replies_faults_expiry_splits_and_hops_cross_the_broker(broker, new_site):
    front = new_site("front", broker.url).load("conversation", "front").start()
    back = new_site("back", broker.url, postgres=True).load("conversation", "back").start()
    front.connected(), back.connected()
    bus, app, never = front.bus, front.app, datetime.max.replace(tzinfo=UTC)
    bus.send_many([app.Order([1, 2, 3]), app.Tender(6), app.Ping()])

    assert bus.request(app.Ask(21), app.Answer, timeout=60, expires=never) == app.Answer(42)
    with pytest.raises(RequestFailed, match="too small"):
        bus.request(app.Ask(-1), timeout=60)
    for message, expires, replier in (app.Slow(), 2, "slow"), (app.Unheard(), 0.5, "postroad.relay"):
        with pytest.raises(RequestFailed) as failure:
            bus.request(message, expires=expires, timeout=60)
        assert (failure.value.fault.reason, failure.value.fault.replier.split("/")[1]) == ("expired", replier)

    assert sorted(front.await_effects(2)) == [("group", "[10, 20, 30]"), ("offers", "[7]")]
    eventually(lambda: back.project.query("select 1 from postroad.delivery where error like '%10 hops%'"))
    assert back.project.query("select max(hops) from postroad.message")[0][0] == 10
    timers = "select count(*) from postroad.message where type = 'postroad' || '.timer'"
    assert front.project.query(timers)[0][0] > 0
    relayed = "select sum(handled) from postroad.statistics join postroad.subscription on id = subscription"
    eventually(lambda: front.project.query(f"{relayed} where name like '%.relay'")[0][0] == 4 + 1 + 6 + 3)


def test_one_message_too_large_stops_nothing_and_what_must_wait_costs_nothing(broker, new_site, ns):
    bank = new_site("bank", broker.url).load("payments", "bank").start()
    shop = new_site("shop", broker.url).load("payments")
    large = Envelope(
        id="large", channel=f"{ns}.pay", type="x", source="s", body=bytes(2**21), content_type=None
    )
    shop.bus.send(large)
    shop.pay(range(100), keys=50)
    shop.bus.send_many((shop.app.Pay(f"u{n}", f"u{n}", n) for n in range(2000)), to=f"{ns}.nowhere")
    shop.start()
    bank.await_effects(100)
    assert bank.by_key() == numbered(100, 50)
    eventually(lambda: shop.unfinished() == [("dead", "undeliverable", 0)] + [("waiting", None, 0)] * 2000)

    # Only a few probes are scheduled soon. The rest are put off, so that a slow run does not reach them.
    parked = "select message, due_at from postroad.delivery where state = 'waiting'"
    assert len(shop.project.query(f"{parked} and due_at < waiting_since + 29")) < 50
    shop.project.query(
        "update postroad.delivery set due_at = due_at + 600 where due_at >= waiting_since + 29"
    )
    first = dict(shop.project.query(parked))
    retries = set()

    def has_probed_three_times():
        retries.update(row for row in map(tuple, shop.project.query(parked)) if row[1] != first.get(row[0]))
        return max(Counter(message for message, _ in retries).values(), default=0) >= 3

    eventually(has_probed_three_times)
    assert len({message for message, _ in retries}) < 50
    assert len(shop.service.log.splitlines()) < 30


def test_nothing_stays_unacknowledged_while_a_handler_runs(broker, new_site, ns):
    bank = (
        new_site("bank", broker.url)
        .load("payments", "stuck_bank", "reports_idle_checks")
        .start("--grace=0")
        .connected()
    )
    shop = new_site("shop", broker.url).load("payments")
    shop.pay(range(3))
    shop.project.run_until_idle()
    eventually(lambda: (bank.project.folder / "began").exists() and len(bank.unfinished()) == 3)
    # An acknowledgement has no answer, but intake's next idle check follows it on the same connection.
    checked = bank.project.folder / "checked"
    checked.unlink(missing_ok=True)
    eventually(checked.exists)
    bank.service.kill()
    interests = [Interest(f"{ns}.pay", "command")]
    with closing(open_transport(broker.url).consumer(f"{ns}-bank", interests)) as consumer:
        for _ in until(consumer.is_drained):
            assert consumer.receive(10, 0.1) == []


def test_a_backlog_stays_on_the_broker_while_its_handler_is_at_max_pending(broker, new_site, ns):
    open_transport(broker.url).declare(f"{ns}-bank", [Interest(f"{ns}.pay", "command")])
    shop = new_site("shop", broker.url).load("payments")
    shop.pay(range(600), keys=20)
    shop.project.run_until_idle()
    bank = new_site("bank", broker.url).load("payments", "bank_with_max_pending_20")
    bank.project.run_until_idle()
    effects = bank.by_key()
    assert max(map(int, effects.pop("pending"))) < 2 * 20
    assert effects == numbered(600, 20)


def test_a_worker_joins_and_leaves_while_another_is_paused(broker, new_site):
    bank = new_site("bank", broker.url, postgres=True).load("payments", "bank_with_max_pending_5")
    bank.bus.register()
    bank.project.query("update postroad.subscription set paused = true where name = 'pay'")
    shop = new_site("shop", broker.url).load("payments").start()
    bank.start().connected()
    shop.pay(range(10), keys=20)
    eventually(lambda: len(bank.unfinished()) >= 5)
    shop.pay(range(10, 1500), keys=20)
    visitor = bank.project.start()
    eventually(lambda: "connected" in visitor.log and not shop.unfinished())
    assert visitor.stop() == 0
    assert len(bank.unfinished()) <= 10
    bank.project.query("update postroad.subscription set paused = false")
    bank.await_effects(1500)
    assert bank.by_key() == numbered(1500, 20)


def test_a_handler_that_moves_in_or_out_loses_no_command(private_rabbitmq, new_site):
    url = private_rabbitmq.restored().url
    shop = new_site("shop", url, postgres=True).load("payments")
    shop.pay(range(5))
    shop.project.run_until_idle()
    shop.load("payments", "bank").pay(range(5, 10))
    shop.project.run_until_idle()
    assert shop.by_key() == numbered(10, 1)

    shop.pay(range(10, 15))
    shop.load("payments").project.postroad("unsubscribe", f"{shop.bus.name}/pay", "--force")
    shop.pay(range(15, 20))
    shop.start()
    eventually(lambda: sorted(shop.unfinished()) == [("held", None, 0)] * 9 + [("waiting", None, 0)])
    bank = new_site("bank", url).load("payments", "bank").start()
    assert bank.await_effects(10) == [("a0", str(number)) for number in range(10, 20)]


def test_one_service_uses_both_brokers_and_an_outage_of_one_spares_the_other(
    private_rabbitmq, private_kafka, new_site
):
    rabbitmq, kafka = private_rabbitmq.restored(), private_kafka.restored()
    bank = new_site("bank", rabbitmq.url)
    bank.load("payments", "bank", "paid_on_other_broker", OTHER_BROKER=kafka.proxied)
    auditor = new_site("auditor", kafka.url).load("payments", "shop").start()
    shop = new_site("shop", rabbitmq.url).load("payments", "refunds")
    kafka.proxy.cut(new=True)
    bank.start(), shop.start()
    shop.pay(range(20), keys=4)
    bank.await_effects(20)
    bank.bus.send(bank.app.Pay("r", "refund", 1), to=f"{bank.app.NS}.refund")
    assert shop.await_effects(1) == [("refund", "1")]
    kafka.proxy.restore()
    auditor.await_effects(20)
    assert auditor.by_key() == numbered(20, 4)


def test_the_tenant_and_priority_cross_the_broker_and_the_tenant_comes_back(broker, new_site):
    bank = new_site("bank", broker.url).load("payments", "bank", "noting_tenants").start().connected()
    shop = new_site("shop", broker.url).load("payments", "shop", "noting_tenants").start().connected()
    shop.bus.send(shop.app.Pay("p", "a", 1), tenant="ünï", priority=-3, headers={"tenant": "header"})
    shop.await_effects(2)
    assert bank.by_key()["tenant"] == ["['ünï', -3, 'header']"]
    assert shop.by_key()["tenant"] == ["['ünï', 0, None]"]


def test_propagated_headers_cross_the_broker_and_come_back(broker, new_site):
    bank = new_site("bank", broker.url).load("payments", "bank", "propagating").start().connected()
    shop = new_site("shop", broker.url).load("payments", "shop", "propagating").start().connected()
    headers = {"tenant": "ünï", "X-Region": "eu", "tier": 2, "private": True}
    shop.bus.send(shop.app.Pay("p", "a", 1), headers=headers)
    shop.await_effects(2)
    assert bank.by_key()["headers"] == ["['ünï', 'eu', 2, True]"]
    assert shop.by_key()["headers"] == ["['ünï', 'eu', 2, None]"]
