"""Crashes, silence, logins and TLS."""

import threading

import pytest

from postroad.brokers import BrokerError, BrokerUnavailable, open_transport
from postroad.brokers.conformance import ids, take
from tests.brokers.outages import once_back
from tests.support.waiting import eventually


def refusal(url):
    with pytest.raises(BrokerError) as raised:
        open_transport(url).publisher()
    assert "\n" not in str(raised.value)
    return raised.value


def test_messages_cross_tls_with_a_login(broker, rig_for):
    rig = rig_for(broker.secure + broker.trust)
    consumer = rig.consumer()
    rig.send(rig.envelope(1))
    assert ids(take(consumer, 1)) == ["1"]


def test_an_unknown_certificate_is_refused(broker):
    assert "is not trusted" in str(refusal(broker.secure))


def test_a_wrong_password_is_one_clear_line(broker, capfd):
    error = refusal(broker.secure.replace(":guest@", ":s3cret@") + broker.trust)
    assert not isinstance(error, BrokerUnavailable)
    assert "refused the login" in str(error)
    assert "s3cret" not in str(error)
    assert capfd.readouterr().err == ""


def test_a_silent_link_is_an_outage(broker, rig_for):
    rig = once_back(lambda: rig_for(f"{broker.proxy.url}?timeout=3"))
    consumer = once_back(rig.consumer)
    rig.send(rig.envelope(1))
    take(consumer, 1)
    broker.proxy.silence(new=True)
    try:
        with pytest.raises(BrokerUnavailable):
            rig.publish(rig.envelope(2))
        with pytest.raises(BrokerUnavailable):
            take(consumer, 1)
        consumer.close()
    finally:
        broker.proxy.restore()


def test_a_connection_that_is_closed_while_silent_leaves_no_thread(private_rabbitmq):
    broker, before = private_rabbitmq.restored(), set(threading.enumerate())
    publisher = open_transport(broker.proxied).publisher()
    [thread] = [each for each in set(threading.enumerate()) - before if each.name == "postroad-rabbitmq"]
    broker.proxy.silence(new=True)
    try:
        publisher.close()
        eventually(lambda: not thread.is_alive())
    finally:
        broker.proxy.restore()


def test_confirmed_messages_outlive_a_crash(broker, rig_for):
    """On default settings, and with a queue that is as new as can be."""
    rig = once_back(lambda: rig_for(f"{broker.server.url}?timeout=4{broker.timeouts}", settles=True))
    consumer = once_back(rig.consumer)
    sent = [rig.envelope(number, key="k") for number in range(10)]
    rig.send(*sent[:5])
    take(consumer, 5)
    broker.server.kill()
    with pytest.raises(BrokerUnavailable):
        rig.publish(*sent[5:])
    with pytest.raises(BrokerUnavailable):
        take(consumer, 1)
    consumer.close()
    broker.server.start()
    consumer = once_back(rig.consumer)  # It binds again: RabbitMQ can lose its newest binding in a crash.
    once_back(lambda: rig_for(broker.server.url).send(*sent[5:]))
    assert ids(take(consumer, 10)) == list("0123456789")
