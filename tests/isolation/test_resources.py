"""A worker uses a bounded number of connections and bytes."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.isolation.apps.common import Job, News
from tests.isolation.matrix import on_stores
from tests.support.database import connect
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually

SERVERS = ["postgres", "pgbouncer"]


def sockets(pid, url):
    """How many connections a process has to the store's port."""
    port = int(re.search(r":(\d+)/", url)[1])
    lines = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    to_store = {f"socket:[{fields[9]}]" for fields in lines if fields[2].endswith(f":{port:04X}")}
    count = 0
    for file in Path(f"/proc/{pid}/fd").iterdir():
        try:
            count += str(file.readlink()) in to_store
        except FileNotFoundError:
            continue
    return count


@on_stores(SERVERS, ["psycopg", "asyncpg", "session", "django"])
def test_forty_subscriptions_share_sixteen_connections_which_close_when_idle(apps, driver):
    [worker] = apps.start("resources:bus", driver=driver).ready().workers()
    apps.sender.send_many(map(News, range(4)))
    counts = []

    def is_done():
        counts.append(sockets(worker, apps.url))
        return not unfinished(apps)

    eventually(is_done)
    assert 10 <= max(counts) <= 16
    assert failures(apps) == []
    if driver == "asyncpg":
        eventually(lambda: sockets(worker, apps.url) <= 2, timeout=30)


@on_stores(["postgres"], ["psycopg"])
@pytest.mark.parametrize(("options", "at_once"), [([], 30), (["--max-connections", 5], 1)])
def test_a_declared_concurrency_gets_more_unless_the_limit_is_given(apps, driver, options, at_once):
    blocked = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    apps.send("concurrent", map(Job, range(60)))
    with closing(connect(apps.url)) as holder:
        holder.execute("select pg_advisory_xact_lock(1)")
        apps.start("resources:wide", *options, driver=driver)
        eventually(lambda: len(apps.query(blocked)) == at_once)
    eventually(lambda: not unfinished(apps))


@on_stores(["postgres"], ["psycopg"])
def test_a_pool_too_small_to_make_progress_is_refused(apps, driver):
    service = apps.start("resources:wide", "--max-connections", 4, driver=driver)
    assert service.wait() == 1
    assert re.fullmatch(r"postroad: --max-connections is 4, .*: give 5 or more\n", service.log)


@on_stores(drivers=["sqlite3", "psycopg"])
def test_the_limit_on_bytes_holds_across_subscriptions_and_lets_small_messages_by(apps, driver):
    [worker] = apps.start("resources:large", driver=driver).ready().workers()

    def peak_megabytes():
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker}/status").read_text())[1]) / 1024

    before = peak_megabytes()
    apps.sender.send_many(News(number, "x" * 15_000_000) for number in (-1, 1))
    eventually(lambda: len(apps.notes("pids")) == 3)
    apps.sender.send(Job(1))
    eventually(lambda: apps.notes("small"))
    assert len(apps.notes("pids")) == 3

    apps.touch("go")
    eventually(lambda: len(apps.notes("pids")) == 40)
    # All 40 bodies would take 570 MB. With the limit, the growth varies between about 200 and 260 MB.
    assert peak_megabytes() - before < 400
