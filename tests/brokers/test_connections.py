"""Crashes, silence, logins and TLS, on a private server of each kind."""

import subprocess
import time
from types import SimpleNamespace

import pytest
from servers import Kafka, Proxy, RabbitMQ
from servers.base import HOST, free_port

from postroad.brokers import BrokerError, BrokerUnavailable, open_transport
from postroad.brokers.conformance import ids, take
from tests.support.installed import installed
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "both.pem"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}".split()
    subprocess.run(
        ["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    both.write_text(key.read_text() + certificate.read_text())
    return SimpleNamespace(key=key, certificate=certificate, both=both)


def private_rabbitmq(tls):
    port = free_port()
    settings = {
        "listeners.ssl.default": f"{HOST}:{port}",
        "ssl_options.certfile": tls.certificate,
        "ssl_options.keyfile": tls.key,
        "ssl_options.verify": "verify_none",
    }
    server = installed(RabbitMQ, settings)
    with server, Proxy(server) as proxy:
        secure = f"amqps://guest:guest@{HOST}:{port}"
        trust = f"?cacertfile={tls.certificate}"
        yield SimpleNamespace(server=server, proxy=proxy, proxied=proxy.url, secure=secure, trust=trust)


def private_kafka(tls):
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls.both,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_guest="guest";'
        ),
    }
    server = installed(Kafka, settings)
    proxy = Proxy(server)
    proxy.server_port = server.add_listener("PROXIED", "PLAINTEXT", proxy.port)
    secure = f"kafkas://guest:guest@{HOST}:{server.add_listener('SECURE', 'SASL_SSL')}"
    with server, proxy:
        trust = f"?ssl.ca.location={tls.certificate}"
        yield SimpleNamespace(server=server, proxy=proxy, proxied=proxy.url, secure=secure, trust=trust)


@pytest.fixture(scope="module", params=[private_rabbitmq, private_kafka], ids=["rabbitmq", "kafka"])
def broker(request, tls):
    yield from request.param(tls)


def refusal(url):
    with pytest.raises(BrokerError) as raised:
        open_transport(url).publisher()
    assert "\n" not in str(raised.value)
    return raised.value


def once_back(action):
    def attempt():
        try:
            return action() or True
        except BrokerUnavailable as outage:
            raise AssertionError(outage) from None

    return eventually(attempt)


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
    rig = once_back(lambda: rig_for(f"{broker.proxied}?timeout=4"))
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


def test_confirmed_messages_outlive_a_crash(broker, rig_for):
    options = "?timeout=4" + ("&session.timeout.ms=3000" if isinstance(broker.server, Kafka) else "")
    rig = once_back(lambda: rig_for(broker.server.url + options))
    consumer = once_back(rig.consumer)
    time.sleep(2)  # RabbitMQ saves a new quorum queue's name on a timer, and gives no sign of it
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
    once_back(lambda: rig_for(broker.server.url).send(*sent[5:]))
    assert ids(take(once_back(rig.consumer), 10)) == list("0123456789")
