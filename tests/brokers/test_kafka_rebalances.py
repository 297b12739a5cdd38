"""A consumer that closes, or loses its broker, while its partitions change."""

import pytest
from confluent_kafka.admin import AdminClient

from postroad.brokers import BrokerUnavailable
from postroad.brokers.conformance import take, until
from tests.brokers.outages import once_back
from tests.support.waiting import eventually


@pytest.fixture
def proxy(private_kafka):
    return private_kafka.restored().proxy


@pytest.fixture
def assigned(rig_for, proxy, cluster, monkeypatch):
    """A consumer that the group has given its partitions, and that has not polled since."""
    monkeypatch.setattr("postroad.brokers.transports.kafka.consumer.IDLE_SECONDS", 3600)
    rig = once_back(lambda: rig_for(f"{proxy.url}?timeout=3"))
    consumer, group, admin = once_back(rig.consumer), f"postroad.{rig.name}-service", AdminClient(cluster)

    def has_partitions():
        answer = admin.describe_consumer_groups([group])[group]
        members = [] if answer.exception() else answer.result().members
        return any(member.assignment.topic_partitions for member in members)

    eventually(has_partitions)
    return consumer


def test_closing_does_not_wait_for_the_offsets_of_a_pending_assignment(assigned, monkeypatch):
    requests = []
    monkeypatch.setattr(assigned, "_starts", requests.append)
    assigned.close()
    assert requests == []


def test_a_broker_that_goes_silent_during_an_assignment_is_an_outage(assigned, proxy):
    proxy.silence(new=True)
    try:
        with pytest.raises(BrokerUnavailable):
            take(assigned, 1)
    finally:
        proxy.restore()


def test_a_consumer_that_has_lost_its_partitions_is_not_drained(rig_for, private_kafka, proxy, monkeypatch):
    monkeypatch.setattr("postroad.brokers.transports.kafka.consumer.METADATA_SECONDS", 3600)
    options = f"partition.assignment.strategy=cooperative-sticky{private_kafka.timeouts}"
    consumer = once_back(once_back(lambda: rig_for(f"{proxy.url}?{options}")).consumer)

    def poll_until(done):
        for _ in until(done):
            assert consumer.receive(1, 0.1) == []

    poll_until(consumer.is_drained)
    proxy.silence(new=True)
    try:
        poll_until(lambda: not consumer.is_drained())
    finally:
        proxy.restore()
    poll_until(consumer.is_drained)
