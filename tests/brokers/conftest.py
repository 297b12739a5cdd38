"""These tests share one server of each kind, apart from the rest of the suite, because they crash it."""

import subprocess
import warnings
from contextlib import ExitStack
from types import SimpleNamespace

import pika
import pytest
from servers import Kafka, Proxy, RabbitMQ
from servers.base import HOST, free_port

pytest.register_assert_rewrite("postroad.brokers.conformance")

from postroad.brokers import open_transport  # noqa: E402
from postroad.brokers.conformance import Rig  # noqa: E402
from tests.brokers.services import Site, namespace  # noqa: E402
from tests.support.installed import installed  # noqa: E402


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "both.pem"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}".split()
    subprocess.run(
        ["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    both.write_text(key.read_text() + certificate.read_text())
    return SimpleNamespace(key=key, certificate=certificate, both=both)


class Broker:
    """A server, with a way in through a proxy and one through TLS. `url` has short timeouts."""

    def __init__(self, server, proxy, secure, trust, timeouts, no_settling=""):
        self.server, self.proxy, self.secure, self.trust = server, proxy, secure, trust
        self.timeouts = timeouts
        self.url = f"{server.url}?timeout=10{timeouts}{no_settling}"
        self.proxied = f"{proxy.url}?timeout=3{timeouts}{no_settling}"

    def restored(self):
        self.proxy.restore()
        self.server.start()
        return self


@pytest.fixture(scope="session")
def private_rabbitmq(tls):
    port = free_port()
    settings = {
        "listeners.ssl.default": f"{HOST}:{port}",
        "ssl_options.certfile": tls.certificate,
        "ssl_options.keyfile": tls.key,
        "ssl_options.verify": "verify_none",
        "max_message_size": 2**20,  # as Kafka's
    }
    server = installed(RabbitMQ, settings)
    with server, Proxy(server) as proxy:
        secure = f"amqps://guest:guest@{HOST}:{port}"
        yield Broker(server, proxy, secure, f"?cacertfile={tls.certificate}", "", "&settle=0")


@pytest.fixture(scope="session")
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
        timeouts = "&session.timeout.ms=3000&heartbeat.interval.ms=200"
        yield Broker(server, proxy, secure, f"?ssl.ca.location={tls.certificate}", timeouts)


@pytest.fixture
def rabbitmq(private_rabbitmq):
    return private_rabbitmq.restored().server


@pytest.fixture
def kafka(private_kafka):
    return private_kafka.restored().server


@pytest.fixture(params=["rabbitmq", "kafka"])
def broker(request):
    return request.getfixturevalue(f"private_{request.param}").restored()


@pytest.fixture
def client(rabbitmq):
    """A plain pika channel."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
        connection = pika.BlockingConnection(pika.URLParameters(rabbitmq.url))
    with connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def cluster(kafka):
    """The settings of a plain Kafka client."""
    return {"bootstrap.servers": kafka.url.removeprefix("kafka://")}


@pytest.fixture
def rig_for():
    """Makes a `Rig` from `open_transport`'s arguments, and closes it after the test."""

    def make(url, routes=None, settles=False):
        if url.startswith("amqp") and not settles:
            url += "&settle=0" if "?" in url else "?settle=0"
        return Rig(open_transport(url, routes), cleanup)

    with ExitStack() as cleanup:
        yield make


@pytest.fixture
def ns():
    return namespace()


@pytest.fixture
def new_site(ns, postgres_url, tmp_path, new_project):
    """Makes a service on a new SQLite store, or on the test's one PostgreSQL database."""

    def make(name, broker, postgres=False):
        url = postgres_url if postgres is True else postgres or f"sqlite:///{tmp_path / name}.db"
        return Site(new_project(url), ns, name, broker)

    return make
