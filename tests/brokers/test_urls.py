import pytest

from postroad.brokers import Queue, Topic, open_transport
from postroad.brokers.transports.address import BrokerAddress
from postroad.brokers.transports.kafka.publisher import GAPLESS
from postroad.brokers.transports.kafka.settings import Settings
from postroad.core.errors import DeclarationError


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("redis://user:s3cret@127.0.0.1:1", "use amqp://"),
        ("amqp://user:s3cret/x@127.0.0.1:1", "percent-encoded"),
        ("amqp://user:s3cret#x@127.0.0.1:1", "percent-encoded"),
        ("amqp://user:s3cret", "malformed"),
        ("kafka://", "malformed"),
        ("kafka://127.0.0.1:1?sasl.password=a&s3cret=b", "unknown option after a password"),
        ("amqp://user:s3cret@127.0.0.1:1?prefech=1", "unknown option `prefech`"),
        ("amqp://user:s3cret@127.0.0.1:1?prefetch=0", "from 1 to 2000"),
        ("amqp://user:s3cret@127.0.0.1:1?cacertfile=ca.pem", "amqps://"),
        ("kafka://user:s3cret@127.0.0.1:1?enable.auto.commit=true", "remove it"),
        ("kafka://user:s3cret@127.0.0.1:1?share=4/4", "0/4, 1/4"),
        ("kafka://user:s3cret@127.0.0.1:1?share=0/4&partitions=6", "multiple of the 4 shares"),
        ("kafka://user:s3cret@127.0.0.1:1?share=0/4&partitioner=consistent", "remove it"),
        ("amqp://user:s3cret@127.0.0.1:1?share=0/4", "unknown option `share`"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, remedy):
    with pytest.raises(DeclarationError, match=remedy) as raised:
        open_transport(url)
    assert "s3cret" not in str(raised.value)


def test_a_route_must_fit_its_broker():
    with pytest.raises(DeclarationError, match="use Queue or Exchange"):
        open_transport("amqp://127.0.0.1:1", {"orders": Topic("orders")})
    with pytest.raises(DeclarationError, match="use Topic"):
        open_transport("kafka://127.0.0.1:1", {"orders": Queue("orders")})


@pytest.mark.parametrize(
    ("option", "fixed"),
    [
        ("max.in.flight", 1),
        ("max.in.flight.requests.per.connection", 1),
        ("message.timeout.ms", 0),
        ("delivery.timeout.ms", 0),
    ],
)
def test_a_url_cannot_change_what_keeps_the_gapless_producer_in_order(option, fixed):
    settings = Settings(BrokerAddress.parse(f"kafka://127.0.0.1:1?{option}=5"))
    assert settings.producer(dict, print)[option] == "5"
    assert settings.producer(dict, print, GAPLESS)[option] == fixed
