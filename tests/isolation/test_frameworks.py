"""Django, SQLAlchemy and multiprocessing behave as in a request or a plain script."""

import json
import os
from collections import Counter

import pytest
from servers import Proxy

from tests.isolation.apps.common import Job
from tests.isolation.places import CHILD, PARENT, SEEN, places
from tests.support.database import is_sqlite
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually

WITH_HOOKS = ["session", "async-session", "django"]
OTHERS = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"


@pytest.fixture(autouse=True)
def tables(site):
    for table in (PARENT, CHILD, SEEN):
        site.query(table)


def written(site):
    return [number for (number,) in site.query("select number from child order by 1")]


@places(drivers=WITH_HOOKS)
def test_a_hook_runs_once_after_the_real_commit_in_the_handlers_context(site, driver):
    quirks = {3: "raises", 17: "deferred", 33: "raises", 47: "deferred"}
    for channel, numbers in (("alone", range(30)), ("in_batch", range(30, 60))):
        site.send(
            channel, [Job(each, quirk=quirks.get(each, "")) for each in numbers], headers={"tenant": "a"}
        )

    site.drain("hooks", driver=driver)

    committed = sorted(set(range(60)) - quirks.keys())
    assert written(site) == sorted(each["number"] for each in bodies(site, "isolation.news")) == committed
    assert sorted(site.notes("hooks")) == sorted(f"{number} 1 de" for number in committed)
    sent = site.query("select distinct headers from postroad.message where channel = 'isolation.news'")
    assert sent == [('{"tenant":"a"}',)]


@places(drivers=WITH_HOOKS)
def test_a_stop_under_a_backlog_runs_the_hooks_of_all_that_committed(site, driver):
    site.send("slow", map(Job, range(400)))
    service = site.start("hooks", driver=driver)
    eventually(lambda: len(site.notes("hooks")) >= 5)

    assert service.stop() == 0

    assert sorted(map(int, site.notes("hooks"))) == written(site)
    assert len(written(site)) + len(unfinished(site)) == 400


@places(["sqlite", "postgres"], ["django"])
def test_a_hook_past_the_timeout_is_named_and_its_message_stays_handled(site, driver):
    [id] = site.send("overruns", [Job(1)])
    service = site.start("hooks", driver=driver)
    eventually(lambda: f"overruns: the after-commit hooks of {id} ran past" in service.log)
    eventually(lambda: service.log.count("is ready") == 2 and len(service.workers()) == 1)
    assert (written(site), failures(site), unfinished(site)) == ([1], [], [])


@places(["postgres"], ["django"])
def test_a_django_hook_still_has_its_handlers_session_settings(site, driver):
    site.query(
        "create schema tenant; create table orders (n integer); create table tenant.orders (n integer)"
    )
    site.send("with_settings", map(Job, range(5)))
    site.drain("hooks", driver=driver)
    assert site.query("select (select count(*) from tenant.orders), count(*) from orders") == [(5, 0)]


SETTINGS = {
    "default": {},
    "persistent": {"CONN_MAX_AGE": None},
    "pool": {"OPTIONS": {"pool": {"min_size": 1, "max_size": 4}}, "CONN_HEALTH_CHECKS": True},
}


@pytest.mark.parametrize(
    ("any_store_url", "settings"),
    [("sqlite", "default"), *(("postgres", name) for name in SETTINGS)],
    indirect=["any_store_url"],
)
def test_each_run_gets_a_clean_django_connection_even_after_all_were_dropped(site, settings):
    site.start("orm", driver="django", DJANGO_DATABASE=json.dumps(SETTINGS[settings]))
    channels = ["blocking", "awaiting", "with_db"]
    for first in (0, 1000):
        for offset, channel in enumerate(channels):
            site.send(channel, [Job(first + 100 * offset + number) for number in range(30)])
        eventually(lambda: not unfinished(site))
        if not is_sqlite(site.url):
            dropped = [pid for pid, _ in site.query(f"select pid, pg_terminate_backend(pid) {OTHERS}")]
            eventually(lambda pids=dropped: not site.query(f"select 1 {OTHERS} and pid = any (?)", pids))

    found = "" if is_sqlite(site.url) else "UTC yes"
    assert Counter(site.query("select what, value from seen")) == {
        (channel, found): 60 for channel in channels
    }
    assert failures(site) == []


@pytest.mark.parametrize("any_store_url", ["pgbouncer"], indirect=True)
def test_the_orm_goes_on_behind_a_pooler_that_has_dropped_its_clients(site, pgbouncer):
    with Proxy(pgbouncer) as proxy:
        site.start("orm", driver="django", POSTROAD_STORE=proxy.url_for(site.url))
        for count in (20, 40):
            site.send("crowded", map(Job, range(20)))
            eventually(lambda count=count: len(site.notes("crowded")) == count and not unfinished(site))
            proxy.cut()
    assert failures(site) == []


@places(["postgres"], ["django"])
def test_the_orm_keeps_to_the_workers_limit_on_connections(site, driver):
    site.send("crowded", map(Job, range(100)))
    site.start("orm", "--max-connections", 8, driver=driver)
    counts = []

    def is_done():
        counts.append(len(site.query(f"select 1 {OTHERS}")))
        return len(site.notes("crowded")) == 100

    eventually(is_done)
    assert max(counts) <= 8 + 4 + 1  # the worker's, the supervisor's and the sender's
    assert failures(site) == []


@places(["postgres"], ["django"])
def test_runs_that_keep_their_orm_connections_starve_no_other_subscription(site, driver):
    site.send("agent", map(Job, range(50)))
    site.start("orm", driver=driver)
    eventually(lambda: len(site.notes("agents")) >= 10)
    site.send("finds_a_session", [Job(1)])
    eventually(lambda: site.notes("found"))
    site.touch("go")
    eventually(lambda: not unfinished(site))


@places(drivers=["django"])
def test_a_hook_of_a_handlers_own_commit_sends_even_if_the_handler_then_fails(site, driver):
    site.send("commits_itself", [Job(1)])
    site.drain("orm", driver=driver)
    assert ([each["number"] for each in bodies(site, "isolation.news")], unfinished(site)) == ([1], [])


@places(["pgbouncer"], ["django"])
def test_a_transaction_behind_a_pooler_starts_clean_whatever_others_have_left(site, driver):
    site.start("orm", driver=driver)
    for channel in ("sets_a_session", "finds_a_session"):
        site.send(channel, map(Job, range(30)))
        eventually(lambda: not unfinished(site))
    assert site.notes("found") == [""] * 30


def test_a_handlers_child_processes_behave_as_in_a_plain_script(site):
    names = ["leaves_a_pool", "starts_processes", "uses_an_executor", "forks", "sends_from_a_child"]
    service = site.start("children")
    for name in [*names, "leaves_a_daemon"]:
        site.send(name, [Job(1)])
        eventually(lambda: not unfinished(site))
    assert service.stop() == 0

    assert site.notes("results") == [
        "pool's child is gone: True",
        "exit codes: [0, 0, 3, True]",
        "executor: 1",
        "fork: 4",
        "send: 0",
    ]
    assert [each["number"] for each in bodies(site, "isolation.news")] == [1, 2]
    [daemon] = site.notes("daemon")
    eventually(lambda: not os.path.exists(f"/proc/{daemon}/fd/0"))  # a zombie has no files
