"""Two busy services are upgraded from 0.1.0 one after the other, and their books stay exact.

POSTROAD_TEST_UPGRADE_MESSAGES sets the size. With `-rP`, each run prints its figures.
"""

import os
from contextlib import ExitStack

import pytest

from tests.brokers.services import namespace
from tests.stores.upgrade.load import plan
from tests.stores.upgrade.load.service import APP, Service
from tests.support.database import is_sqlite
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually

MESSAGES = int(os.environ.get("POSTROAD_TEST_UPGRADE_MESSAGES", 600))
BURST = max(4, MESSAGES // (2 * plan.MESSAGES_A_STEP * 4))  # steps; each service sends at least four bursts
RATE = max(8, BURST / 5)  # steps a second
# Senders outrun this limit, so that old workers have a backlog however long a new process takes to start.
PAYMENT_LIMIT = BURST / 16
WORKERS = 1 if MESSAGES < 5000 else 2
TIMEOUT = 120 + MESSAGES / 25

pytestmark = pytest.mark.timeout(5 * TIMEOUT)

IN_FLIGHT = {
    *("pay ready", "pay held", "pay dead", "remind retrying"),
    *("remind scheduled", "deliver waiting", "amend waiting", "assemble scheduled", "Fulfilment scheduled"),
}


@pytest.fixture(params=["no broker", "rabbitmq", "kafka"])
def broker_url(request):
    if request.param == "no broker":
        return None
    url = request.getfixturevalue(request.param).url
    # With several requests in flight, 0.1.0 can lose one of its first messages to a new Kafka partition.
    return f"{url}?settle=0" if request.param == "rabbitmq" else f"{url}?partitions={WORKERS}&max.in.flight=1"


@pytest.fixture
def second_url(request, store_url, broker_url, tmp_path):
    """Without a broker, the services share a store."""
    if not broker_url:
        yield store_url
    elif is_sqlite(store_url):
        yield f"sqlite:///{tmp_path / 'second.db'}"
    else:
        postgres = request.getfixturevalue("postgres")
        yield (url := postgres.create_database())
        postgres.drop_database(url)


@pytest.fixture
def services(second_url, broker_url, old, new_project):
    east, west = (f"{namespace()}-{name}" for name in ("east", "west"))
    with ExitStack() as cleanup:
        yield (
            Service(old.project, east, west, broker_url, old.env, cleanup),
            Service(new_project(second_url), west, east, broker_url, old.env, cleanup),
        )


def until(condition):
    __tracebackhide__ = True
    return eventually(condition, TIMEOUT)


def burst(services):
    """Speeds the senders up, and returns the step at which they slow down again."""
    last = max(count for each in services for count in each.steps().values()) + BURST
    for each in services:
        each.sender.tell("hurry", last, RATE)
    return last


def await_step(services, step):
    until(lambda: all(min(each.steps()["payments"], each.steps()["orders"]) >= step for each in services))


def start_released(services):
    for each in services:
        each.start_workers("old", WORKERS)
        each.start_sender("old")
    for each in services:
        each.await_workers("old")
    await_step(services, burst(services))
    until(lambda: all("pay held" in each.unfinished() for each in services))


def put_under_load(upgraded, services):
    """Returns how many messages are unfinished, at a moment when the old workers are busy."""
    for each in upgraded:
        each.start_sender("new")  # which leaves the store alone until it is told to begin
        each.sender.tell("limit_payments", PAYMENT_LIMIT)
    before = {each: each.entries("old") for each in upgraded}
    last = burst(services)
    await_step(upgraded, last - BURST // 2)

    def in_flight():
        for each in upgraded:
            assert each.entries("old") > before[each]
            assert IN_FLIGHT - each.unfinished().keys() == set()
            assert each.open_state().keys() >= {"assemble", "amend", "Fulfilment"}
        return sum(sum(each.unfinished().values()) for each in upgraded)

    return until(in_flight)


def migrate_and_replace_workers(service, peer):
    """The changelog's steps, but with the old workers stopped late. Returns the payments in the broker."""
    service.project.postroad("migrate", APP)
    assert service.workers["old"].stop() == 0
    assert "pay ready" in service.unfinished()
    in_broker = until(lambda: service.payments_in_broker(peer)) if service.has_broker else 0
    service.start_workers("new", WORKERS)
    return in_broker


def replace_workers_in_a_rolling_deploy(service):
    service.start_workers("new", WORKERS)
    until(lambda: service.entries("new"))
    assert service.workers["old"].stop() == 0


def replace_sender(service):
    """Not before the old one has sent to the migrated store, or on SQLite has been refused."""
    service.lift_limit()
    before = service.steps()
    service.sender.tell("hurry", max(before.values()) + 1, RATE)
    if is_sqlite(service.project.url):
        until(lambda: service.sender.errors)
    else:
        until(lambda: all(count > before[stream] for stream, count in service.steps().items()))
    service.sender.stop()
    service.release = "new"
    service.sender.tell("hurry", max(service.steps().values()) + 1, RATE)


def has_crossed(requester, replier, releases):
    """Whether an order began and ended in the first of these releases, and the second one charged it."""
    charges = replier.releases("charge")
    return any(
        (*booked, *charges[key]) == (releases[0], *releases)
        for key, booked in requester.releases("fulfilment").items()
    )


def finish(services):
    await_step(services, burst(services))
    for each in services:
        each.unblock()
        each.sender.tell("finish")
    for each in services:
        each.sender.stop()


def has_settled(service, peer):
    assert service.unfinished() == {}
    expected = plan.expected_books(service.steps(), peer.steps())
    return service.entries("old") + service.entries("new") >= sum(map(len, expected.values()))


def assert_books_are_exact(service, peer):
    assert service.books() == plan.expected_books(service.steps(), peer.steps())
    assert (unfinished(service.project), service.open_state()) == ([], {})
    assert [error for error in failures(service.project) if "as planned" not in error] == []
    assert service.releases("fulfilment")["1"] == ["old", "new"]
    refusals = service.senders["old"].errors
    assert {"upgrade Postroad" in each for each in refusals} == (
        {True} if is_sqlite(service.project.url) else set()
    )
    assert service.senders["new"].errors == set()


def test_the_books_stay_exact(services):
    east, west = services
    start_released(services)

    if east.has_broker:
        in_stores = put_under_load([east], services)
        in_broker = migrate_and_replace_workers(east, west)
        replace_sender(east)
        await_step(services, burst(services))
        until(lambda: has_crossed(east, west, ("new", "old")) and has_crossed(west, east, ("old", "new")))
        in_stores += put_under_load([west], services)
        replace_workers_in_a_rolling_deploy(west)
    else:
        in_stores, in_broker = put_under_load(services, services), 0
        replace_workers_in_a_rolling_deploy(east)
        migrate_and_replace_workers(west, east)
        until(lambda: west.entries("new"))
        replace_sender(east)
        await_step([east], burst(services))
    replace_sender(west)

    finish(services)
    until(lambda: has_settled(east, west) and has_settled(west, east))
    for each in services:
        assert each.workers["new"].stop() == 0
    assert_books_are_exact(east, west)
    assert_books_are_exact(west, east)

    messages = {row for each in services for row in each.query("select channel, id from postroad.message")}
    old, new = (east.entries(release) + west.entries(release) for release in ("old", "new"))
    print(
        f"\n{len(messages):,} messages; {old:,} entries by 0.1.0 and {new:,} by this code; at the upgrades, "
        f"{in_stores:,} deliveries unfinished and {in_broker:,} payments in the broker"
    )
