import time
from unittest.mock import ANY, Mock

import pytest

from postroad import Envelope, StoreUnavailable
from postroad.brokers import CONFIRMED, BrokerUnavailable, Departure
from postroad.brokers.relay.forwarding import Forwarding
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.transports.kafka.publisher import KafkaPublisher
from postroad.core.errors import ClaimLost
from tests.support.markers import notes
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("brokers", "reason"),
    [(["own"], "every broker is out of reach"), (["own", "other"], "its broker is out of reach")],
)
def test_a_failed_publish_parks_its_messages_only_for_the_sake_of_another_broker(brokers, reason):
    links = {name: Mock(is_up=True, publish=Mock(return_value=None)) for name in brokers}
    [outcome] = Forwarding(Mock(), Mock(links=links), Mock(), [])._publish("own", [Mock(kind="event")])
    assert outcome.reason == reason


@pytest.mark.parametrize("loss", ["connection", "worker"])
def test_it_is_too_late_to_cancel_what_the_broker_may_have_but_not_what_never_left(project, loss):
    bus = project.load("tests.brokers.apps.unconfirmed", LOSS=loss).bus
    service = project.start("--workers=1").ready()

    def send(id):
        bus.send(Envelope(id=id, channel="news", type="news", source="shop", body=b"{}"))

    send("in doubt")
    eventually(lambda: notes(project, "published"))
    send("never left")
    assert service.stop() == 0
    assert (bus.cancel("in doubt"), bus.cancel("never left")) == (0, 1)


def test_a_claim_in_doubt_is_not_given_back_as_unsent_while_the_store_is_away():
    service, link = Mock(), Mock(publish=Mock(side_effect=BrokerUnavailable("no confirmation came")))
    service.store.relays.record_in_doubt.side_effect = StoreUnavailable("the network is down")
    with pytest.raises(ClaimLost):
        Forwarding(service, Mock(links={"own": link}), Mock(), [])._publish("own", [Mock(kind="event")])


def test_a_slow_answer_of_the_store_lets_no_workers_clock_stamp_a_record():
    """The worker's clock is ahead by less than the answer takes, so the two seem to agree."""
    link, store, answers = BrokerLink("own", Mock(shard=None, stamps_records=True), "shop", []), Mock(), []

    def now():
        answers.append(time.time())
        eventually(lambda: time.time() > answers[0])
        return answers[0]

    store.relays.now = now
    link._publisher = publisher = Mock()
    link.publish(store, [])
    publisher.set_time.assert_called_once_with(answers[0], ANY)


def test_a_timestamp_follows_the_last_confirm_however_old_the_stores_answer_is():
    publisher = KafkaPublisher.__new__(KafkaPublisher)  # Its clock needs no broker.
    publisher.set_time(1000.0, asked_at=time.monotonic() - 0.05)
    publisher._confirmed_at = time.monotonic()
    assert publisher._next_timestamp() >= 1000_050


def publisher_with(produce):
    publisher = KafkaPublisher.__new__(KafkaPublisher)
    publisher._producer, publisher._health, publisher._gapless = Mock(produce=produce), Mock(), Mock()
    publisher._topics, publisher._existing = Mock(topic_of=str), {"pay", "refund"}
    publisher._confirmed_at = 0.0
    publisher.set_time(time.time(), time.monotonic())
    return publisher


def departure(id, channel):
    """Its key is the first letter of its id."""
    envelope = Envelope(id=id, channel=channel, type=channel, source="shop", key=id[0], body=id.encode())
    return Departure(envelope, "command")


def test_a_key_that_alternates_between_topics_waits_for_each_confirm():
    publisher = publisher_with(lambda *_, on_delivery, **__: on_delivery(None, Mock()))
    batch = [departure(f"a{number}", channel) for number, channel in enumerate(["pay", "refund"] * 4)]
    assert publisher.publish(batch) == [CONFIRMED] * 8
    publisher._gapless.send.assert_not_called()


def test_a_record_that_is_confirmed_without_an_offset_is_sent_again_before_its_keys_next():
    """A real broker does this to a new topic only now and then, so the producer is a stand-in."""
    offsets, produced = iter([None, 0, 1, 2]), []

    def produce(topic, body, key, on_delivery, **_):
        produced.append(body)
        on_delivery(None, Mock(offset=Mock(return_value=next(offsets))))

    publisher, batch = publisher_with(produce), [departure(id, "pay") for id in ("a1", "b1", "a2")]
    assert publisher.publish(batch) == [CONFIRMED] * 3
    assert produced == [b"a1", b"b1", b"a1", b"a2"]
