"""Turns on a real worker."""

import time
from contextlib import closing

import pytest

from postroad import Bus
from tests.support.database import connection_type
from tests.support.waiting import eventually
from tests.tenancy.messages import Job
from tests.worker.inline import working


@pytest.fixture
def bus(store_url):
    with closing(Bus("mail", store_url)) as opened:
        yield opened


def test_a_slow_list_handler_gets_long_lists_however_many_tenants_there_are(bus):
    lengths = []

    @bus.handler
    def export(jobs: list[Job]) -> None:
        lengths.append(len(jobs))
        time.sleep(0.03)  # a call to another service, whose time does not depend on the list

    for tenant in range(20):
        bus.send_many((Job(100 * tenant + number) for number in range(100)), tenant=tenant)
    with working(bus) as until_idle:
        until_idle()
    assert sum(lengths) == 2000
    assert max(lengths) >= 20


def test_one_keys_backlog_does_not_hold_up_another_key(bus, store_url):
    handled = []
    Db = connection_type(store_url)

    @bus.handler
    def work(job: Job, db: Db) -> None:
        handled.append(job.number)
        time.sleep(0.002)

    bus.send_many(Job(1) for _ in range(8000))
    with working(bus):
        eventually(lambda: len(handled) > 50)
        bus.send(Job(2))
        before = len(handled)
        eventually(lambda: 2 in handled)
    assert handled.index(2) - before < 300
