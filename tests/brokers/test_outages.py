"""Services go on through the loss of a broker, a store or a worker."""

import os
import random
import signal

import pytest
from confluent_kafka.admin import AdminClient
from servers import Proxy

from tests.brokers.foreign import produce
from tests.brokers.services import numbered
from tests.support.waiting import eventually


@pytest.mark.timeout(500)
def test_payments_are_exact_while_workers_and_the_broker_are_killed(broker, new_site):
    url = broker.url.replace("&settle=0", "").replace("timeout=10", "timeout=4")
    shop = new_site("shop", url).load("payments", "shop").start("--workers=2")
    bank = new_site("bank", url, postgres=True).load("payments", "bank").start("--workers=2")
    shop.connected(), bank.connected()
    chance = random.Random(4)
    for step, first in enumerate(range(0, 2000, 200)):
        shop.pay(range(first, first + 200), keys=100)
        if step == 5:
            broker.server.kill()
        elif step == 6:
            broker.server.start()
        else:
            bank.await_effects(first + 1, timeout=120)
            if step % 3 < 2:
                victim = chance.choice(eventually((shop, bank)[step % 2].service.workers))
                os.kill(victim, signal.SIGKILL)
    shop.await_effects(2000, timeout=120)
    for site in shop, bank:
        eventually(lambda site=site: site.unfinished() == [])
        assert site.by_key() == numbered(2000, 100)
        eventually(lambda site=site: "ended by signal 9" in site.service.log)


def test_a_broker_that_is_down_silent_or_emptied_is_reported_and_then_resumed(broker, new_site, request, ns):
    bank = new_site("bank", broker.proxied).load("payments", "bank").start()
    shop = new_site("shop", broker.proxied, postgres=True).load("payments").start()
    bank.connected(), shop.connected()

    broker.proxy.cut(new=True)
    shop.pay(range(5))
    eventually(lambda: None not in bank.health("intake%"))
    [relay] = shop.project.json("status")["subscriptions"]
    assert relay["ready"] + relay["running"] + relay["held"] == 5
    broker.proxy.restore()
    shop.pay(range(5, 10))
    bank.await_effects(10)
    bank.connected()

    broker.proxy.silence(new=True)
    shop.pay(range(10, 15))
    eventually(lambda: None not in bank.health("intake%"))
    broker.proxy.restore()
    bank.await_effects(15)
    eventually(lambda: not shop.unfinished())

    connections = bank.service.log.count(": connected")
    if broker.url.startswith("amqp"):
        request.getfixturevalue("client").queue_delete(f"postroad.{ns}-bank")
    else:
        admin = AdminClient(request.getfixturevalue("cluster"))
        admin.delete_topics([f"{ns}.pay"])[f"{ns}.pay"].result()
    eventually(lambda: bank.service.log.count(": connected") > connections)
    shop.pay(range(15, 20))
    bank.await_effects(20)
    assert bank.by_key() == numbered(20, 1)
    assert "Traceback" not in bank.service.log + shop.service.log
    assert shop.project.query("select coalesce(sum(failed), 0) from postroad.statistics")[0][0] == 0


def test_while_the_store_is_down_nothing_is_acknowledged(broker, new_site, postgres, postgres_url):
    with Proxy(postgres) as proxy:
        bank = new_site("bank", broker.url, proxy.url_for(postgres_url)).load("payments", "bank").start()
        shop = new_site("shop", broker.url).load("payments").start()
        bank.connected()
        proxy.cut(new=True)
        shop.pay(range(10))
        eventually(lambda: not shop.unfinished() and "trying again" in bank.service.log)
        bank.service.kill()
        proxy.restore()
        bank.project.run_until_idle()
        assert bank.by_key() == numbered(10, 1)


@pytest.mark.parametrize("postgres_store", [False, True], ids=["sqlite", "postgres"])
def test_a_kill_between_the_commit_and_the_acknowledgement_has_one_effect(
    broker, new_site, request, ns, postgres_store
):
    bank = new_site("bank", broker.url, postgres_store).load("payments", "bank", "dies_before_acknowledging")
    bank.start().connected()
    is_rabbitmq = broker.url.startswith("amqp")

    def send_plain(channel, body):
        if is_rabbitmq:
            request.getfixturevalue("client").basic_publish("postroad", f"{ns}.{channel}", body)
        else:
            produce(request.getfixturevalue("cluster"), f"{ns}.{channel}", body)

    def await_death(number):
        """Otherwise the next message could go to the dying worker, and be redelivered too."""
        bank.await_effects(number)
        eventually(lambda: bank.service.log.count("starting another") == number)

    send_plain("pay", b'{"id": "p", "account": "a", "number": 1}')
    await_death(1)
    send_plain("tip", b'{"cents": 5}')
    await_death(2)
    send_plain("tip", b'{"cents": 5}')  # An equal body does not make it a duplicate.
    send_plain("tip", b'{"cents": 6}')
    # Tips have no key, and so no order.
    assert sorted(bank.await_effects(4)) == [("a", "1"), ("tip", "5"), ("tip", "5"), ("tip", "6")]
    assert bank.service.log.count("starting another") == 2
    eventually(lambda: bank.unfinished() == ([("dead", "conflict", 0)] if is_rabbitmq else []))


def test_a_redelivery_with_no_id_that_was_never_stored_is_handled(private_rabbitmq, client, new_site, ns):
    bank = new_site("bank", private_rabbitmq.url).load("payments", "dies_before_acknowledging")
    (bank.project.folder / f"died-{ns}.tip").touch()
    bank.project.run_until_idle()
    client.basic_publish("postroad", f"{ns}.tip", b'{"cents": 5}')
    client.basic_reject(client.basic_get(f"postroad.{ns}-bank")[0].delivery_tag, requeue=True)
    bank.start()
    assert bank.await_effects(1) == [("tip", "5")]


def test_a_wrong_password_is_one_clear_line(broker, new_site):
    bank = new_site("bank", "").load("payments", "bank")
    wrong = broker.secure.replace(":guest@", ":s3cret@") + broker.trust
    done = bank.project.postroad("run", "app:bus", "--until-idle", "--broker", wrong, check=False)
    assert done.returncode == 1
    assert "refused the login: check the user name" in done.stderr.splitlines()[-1]
    assert "s3cret" not in done.stderr
    assert "Traceback" not in done.stderr
    assert len(done.stderr.splitlines()) < 8
