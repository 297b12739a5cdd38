"""Django, SQLAlchemy and multiprocessing behave as in a request or a plain script."""

import json
import os
from collections import Counter

import pytest
from servers import Proxy

from tests.isolation.apps.common import Job
from tests.isolation.matrix import CHILD, PARENT, SEEN, on_stores
from tests.support.database import is_sqlite
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually

WITH_HOOKS = ["session", "async-session", "own-session", "own-async-session", "django"]
OTHERS = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"


@pytest.fixture(autouse=True)
def tables(apps):
    for table in (PARENT, CHILD, SEEN):
        apps.query(table)


def written(apps):
    return [number for (number,) in apps.query("select number from child order by 1")]


@on_stores(drivers=WITH_HOOKS)
def test_a_hook_runs_once_after_the_real_commit_in_the_handlers_context(apps, driver):
    modes = {3: "raises", 17: "deferred", 33: "raises", 47: "deferred"}
    for channel, numbers in (("alone", range(30)), ("in_batch", range(30, 60))):
        apps.send(channel, [Job(each, mode=modes.get(each, "")) for each in numbers], headers={"tenant": "a"})

    apps.drain("hooks", driver=driver)

    committed = sorted(set(range(60)) - modes.keys())
    assert written(apps) == sorted(each["number"] for each in bodies(apps, "isolation.news")) == committed
    assert sorted(apps.notes("hooks")) == sorted(f"{number} 1 de" for number in committed)
    sent = apps.query("select distinct headers from postroad.message where channel = 'isolation.news'")
    assert sent == [('{"tenant":"a"}',)]


@on_stores(drivers=WITH_HOOKS)
def test_a_stop_under_a_backlog_runs_the_hooks_of_all_that_committed(apps, driver):
    apps.send("slow", map(Job, range(400)))
    service = apps.start("hooks", driver=driver)
    eventually(lambda: len(apps.notes("hooks")) >= 5)

    assert service.stop() == 0

    assert sorted(map(int, apps.notes("hooks"))) == written(apps)
    assert len(written(apps)) + len(unfinished(apps)) == 400


@on_stores(["sqlite", "postgres"], ["django"])
def test_a_hook_past_the_timeout_is_named_and_its_message_stays_handled(apps, driver):
    [id] = apps.send("overruns", [Job(1)])
    service = apps.start("hooks", driver=driver)
    eventually(lambda: f"overruns: the after-commit hooks of {id} ran past" in service.log)
    eventually(lambda: service.log.count("is ready") == 2 and len(service.workers()) == 1)
    assert (written(apps), failures(apps), unfinished(apps)) == ([1], [], [])


@on_stores(["postgres"], ["django"])
def test_a_django_hook_still_has_its_handlers_session_settings(apps, driver):
    apps.query(
        "create schema tenant; create table orders (n integer); create table tenant.orders (n integer)"
    )
    apps.send("with_settings", map(Job, range(5)))
    apps.drain("hooks", driver=driver)
    assert apps.query("select (select count(*) from tenant.orders), count(*) from orders") == [(5, 0)]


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
def test_each_run_gets_a_clean_django_connection_even_after_all_were_dropped(apps, settings):
    if settings == "pool":
        pytest.importorskip("django", minversion="5.1")
    apps.start("orm", driver="django", DJANGO_DATABASE=json.dumps(SETTINGS[settings]))
    channels = ["blocking", "awaiting", "with_db"]
    for first in (0, 1000):
        for offset, channel in enumerate(channels):
            apps.send(channel, [Job(first + 100 * offset + number) for number in range(30)])
        eventually(lambda: not unfinished(apps))
        if not is_sqlite(apps.url):
            dropped = [pid for pid, _ in apps.query(f"select pid, pg_terminate_backend(pid) {OTHERS}")]
            eventually(lambda pids=dropped: not apps.query(f"select 1 {OTHERS} and pid = any (?)", pids))

    found = "" if is_sqlite(apps.url) else "UTC yes"
    assert Counter(apps.query("select what, value from seen")) == {
        (channel, found): 60 for channel in channels
    }
    assert failures(apps) == []


@pytest.mark.parametrize("any_store_url", ["pgbouncer"], indirect=True)
def test_the_orm_goes_on_behind_a_pooler_that_has_dropped_its_clients(apps, pgbouncer):
    with Proxy(pgbouncer) as proxy:
        apps.start("orm", driver="django", POSTROAD_STORE=proxy.url_for(apps.url))
        for count in (20, 40):
            apps.send("crowded", map(Job, range(20)))
            eventually(lambda count=count: len(apps.notes("crowded")) == count and not unfinished(apps))
            proxy.cut()
    assert failures(apps) == []


@on_stores(["postgres"], ["django"])
def test_the_orm_keeps_to_the_workers_limit_on_connections(apps, driver):
    apps.send("crowded", map(Job, range(100)))
    apps.start("orm", "--max-connections", 8, driver=driver)
    counts = []

    def is_done():
        counts.append(len(apps.query(f"select 1 {OTHERS}")))
        return len(apps.notes("crowded")) == 100

    eventually(is_done)
    assert max(counts) <= 8 + 4 + 1  # the worker's, the supervisor's and the sender's
    assert failures(apps) == []


@on_stores(["postgres"], ["django"])
def test_runs_that_keep_their_orm_connections_starve_no_other_subscription(apps, driver):
    apps.send("agent", map(Job, range(50)))
    apps.start("orm", driver=driver)
    eventually(lambda: len(apps.notes("agents")) >= 10)
    apps.send("finds_a_session", [Job(1)])
    eventually(lambda: apps.notes("found"))
    apps.touch("go")
    eventually(lambda: not unfinished(apps))


@on_stores(drivers=["django"])
def test_a_hook_of_a_handlers_own_commit_sends_even_if_the_handler_then_fails(apps, driver):
    apps.send("commits_itself", [Job(1)])
    apps.drain("orm", driver=driver)
    assert ([each["number"] for each in bodies(apps, "isolation.news")], unfinished(apps)) == ([1], [])


@on_stores(["pgbouncer"], ["django"])
def test_a_transaction_behind_a_pooler_starts_clean_whatever_others_have_left(apps, driver):
    apps.start("orm", driver=driver)
    for channel in ("sets_a_session", "finds_a_session"):
        apps.send(channel, map(Job, range(30)))
        eventually(lambda: not unfinished(apps))
    assert apps.notes("found") == [""] * 30


def test_a_handlers_child_processes_behave_as_in_a_plain_script(apps):
    names = ["leaves_a_pool", "starts_processes", "uses_an_executor", "forks", "sends_from_a_child"]
    service = apps.start("children")
    for name in [*names, "leaves_a_daemon"]:
        apps.send(name, [Job(1)])
        eventually(lambda: not unfinished(apps))
    assert service.stop() == 0

    assert apps.notes("results") == [
        "pool's child is gone: True",
        "exit codes: [0, 0, 3, True]",
        "executor: 1",
        "fork: 4",
        "send: 0",
    ]
    assert [each["number"] for each in bodies(apps, "isolation.news")] == [1, 2]
    [daemon] = apps.notes("daemon")
    eventually(lambda: not os.path.exists(f"/proc/{daemon}/fd/0"))  # a zombie has no files
