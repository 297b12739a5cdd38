"""Another message's failure, hang or timeout costs a message no attempt, and at most one extra run."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.isolation.apps.common import Job
from tests.isolation.matrix import CHILD, PARENT, on_postgres, on_stores
from tests.support.database import connect
from tests.support.records import dead_letters, failures, unfinished
from tests.support.waiting import eventually

ACCOUNTS = "create table account as select generate_series(0, 199) as id, 0 as cents"
ONE_OF_EACH = ["psycopg", "asyncpg", "session", "django"]


@on_stores()
def test_the_others_run_at_most_twice_when_one_in_fifty_fails(apps, driver):
    apps.query(PARENT)
    apps.query(CHILD)
    names, count = ["deferred", "deferred_in_batch", "raises_in_batch", "raises_in_list"], 150
    bad = set(random.Random(1).sample(range(count), count // 50))
    for name in names:
        apps.send(name, [Job(number, f"k{number % 40}", "bad" * (number in bad)) for number in range(count)])

    apps.drain("failures", "--max-connections", 8, driver=driver)

    left = {(each.subscription, each.body["number"], each.state, each.attempts) for each in unfinished(apps)}
    assert left == {(name, number, "dead", 1) for name in names for number in bad}
    for name in names:
        written = [number for (number,) in apps.query("select number from child where what = ?", name)]
        assert sorted(written) == sorted(set(range(count)) - bad)
        assert max(Counter(apps.notes(name)).values()) <= (1 if name == "deferred" else 2), name


@on_postgres(ONE_OF_EACH)
def test_batch_is_the_most_that_share_a_transaction(apps, driver):
    apps.query(PARENT)
    apps.query(CHILD)
    apps.send("batched", map(Job, range(200)))
    apps.drain("failures", driver=driver, BATCH="7")
    assert apps.query(
        "select sum(n), max(n) from (select count(*) as n from child group by what) as each"
    ) == [(200, 7)]


@on_postgres()
def test_a_run_that_hangs_holds_only_its_own_key_and_locks(apps, driver):
    apps.query(ACCOUNTS)
    jobs = [Job(number, f"k{number}", "hangs" * (number == 120)) for number in range(199)]
    apps.send("hangs", [*jobs, Job(199, "k120")])
    apps.start("failures", driver=driver)

    eventually(lambda: [each.body["number"] for each in unfinished(apps)] == [120, 199])
    assert len(apps.query("select id from account for update skip locked")) == 199

    apps.touch("go")
    eventually(lambda: not unfinished(apps))
    assert (apps.query("select distinct cents from account"), apps.notes("hanging")) == ([(1,)], [""])


@on_postgres(ONE_OF_EACH)
def test_handlers_and_requests_that_lock_in_one_order_never_deadlock(apps, driver):
    apps.query(ACCOUNTS)
    apps.send("transfers", map(Job, range(300)))
    is_over = threading.Event()

    def requests(seed):
        rng, count = random.Random(seed), 0
        with closing(connect(apps.url)) as db:
            while not is_over.is_set():
                for account in sorted(rng.sample(range(200), 2)):
                    db.execute("update account set cents = cents where id = %s", [account])
                db.commit()
                count += 1
        return count

    with ThreadPoolExecutor() as threads:
        served = threads.map(requests, range(2))
        try:
            apps.drain("failures", driver=driver)
        finally:
            is_over.set()
        assert min(served) > 0

    assert failures(apps) == []
    assert apps.query("select deadlocks from pg_stat_database where datname = current_database()") == [(0,)]


@pytest.mark.parametrize("stuck", ["stuck", "stuck_with_db", "stuck_in_a_cursor", "stuck_in_a_query"])
def test_a_sync_handler_past_its_timeout_retires_its_worker_and_the_healthy_runs_finish(apps, stuck):
    apps.query("create table account as select 0 as cents")
    for channel in ("healthy", "healthy_async"):
        apps.send(channel, [Job(1)])
    service = apps.start("timeouts", "--grace", 0.1)
    eventually(lambda: len(apps.notes("starts")) == 2)

    apps.send(stuck, [Job(1)])
    service.ready(2)
    apps.send("quick", [Job(1)])  # it needs the lock that the stuck one took
    eventually(lambda: apps.query("select cents from account") == [(1,)])
    if stuck == "stuck_with_db":
        apps.touch("thaw")
        eventually(lambda: apps.notes("thawed"))
        (apps.project.folder / "thaw").unlink()
    apps.touch("go")

    [letter] = eventually(lambda: dead_letters(apps))
    assert unfinished(apps) == [letter]
    assert failures(apps) == ["HandlerTimeout: the handler ran past its timeout of 0.5 s"] * 2
    assert sorted(apps.notes("starts")) == ["healthy", "healthy_async"]
    assert apps.query("select cents from account") == [(1,)]


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("blocker", ["blocks_loop", "blocks_often"])
def test_the_time_for_which_another_handler_blocks_the_loop_counts_towards_no_timeout(apps, blocker):
    apps.send("short_timeout", [Job(1, mode=blocker)])
    apps.drain("timeouts")
    assert (failures(apps), apps.notes("starts")) == ([], ["short_timeout"])


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_a_handler_that_blocks_the_loop_for_good_is_the_only_one_to_fail(apps):
    apps.send("short_timeout", [Job(1, mode="blocks_loop_for_good")])
    apps.start("timeouts")
    eventually(lambda: dead_letters(apps) and len(apps.notes("starts")) == 2)
    apps.touch("go")
    eventually(lambda: [each.subscription for each in unfinished(apps)] == ["blocks_loop_for_good"])
    assert len(failures(apps)) == 1


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_a_task_that_blocks_the_loop_after_its_run_costs_the_worker_and_no_attempt(apps):
    apps.send("short_timeout", [Job(1, mode="leaves_a_blocker")])
    apps.start("timeouts")
    eventually(lambda: len(apps.notes("starts")) == 2)
    apps.touch("go")
    eventually(lambda: not unfinished(apps))
    assert failures(apps) == []


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_the_retry_of_one_that_blocked_the_loop_waits_for_async_runs_and_holds_up_no_others(apps):
    apps.query("create table account as select 0 as cents")
    apps.send("healthy_async", [Job(1)])
    apps.start("timeouts")
    eventually(lambda: apps.notes("starts"))
    apps.send("blocks_loop_twice", [Job(1)])
    running = "select count(*) from postroad.running"
    eventually(lambda: len(apps.notes("starts")) == 2 and failures(apps) and apps.query(running) == [(2,)])

    apps.send("quick", [Job(1)])
    eventually(lambda: apps.query("select cents from account") == [(1,)])
    assert len(apps.notes("blocks")) == 1

    apps.touch("go")
    eventually(lambda: dead_letters(apps))
    assert (len(apps.notes("starts")), len(apps.notes("blocks"))) == (2, 2)


@on_stores(drivers=["sqlite3", "psycopg", "async-psycopg", "asyncpg", "session", "async-session"])
def test_a_task_that_outlives_a_failed_run_writes_nothing(apps, driver):
    apps.query(PARENT)
    apps.query(CHILD)
    apps.send("leaves_a_task", map(Job, range(5)))
    apps.drain("failures", driver=driver)
    assert apps.query("select number from child order by 1") == [(number,) for number in range(5)]
    assert (len(apps.notes("tasks")), unfinished(apps)) == (10, [])


def test_an_async_handler_is_cancelled_and_named_when_the_grace_ends(apps):
    [id] = apps.send("unwinds", [Job(1)])
    service = apps.start("timeouts", "--grace", 0.1)
    eventually(lambda: apps.notes("starts"))

    service.signal_all(signal.SIGTERM)

    assert service.wait() == 0
    assert f"unwinds: {id} did not end in time" in service.log
    assert apps.notes("unwound") == [""]
    assert [(each.state, each.attempts) for each in unfinished(apps)] == [("ready", 0)]
