"""Another message's failure, hang or timeout costs a message no attempt, and at most one extra run."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.isolation.apps.common import Job
from tests.isolation.places import CHILD, PARENT, on_postgres, places
from tests.support.database import connect
from tests.support.records import dead_letters, failures, unfinished
from tests.support.waiting import eventually

ACCOUNTS = "create table account as select generate_series(0, 199) as id, 0 as cents"
ONE_OF_EACH = ["psycopg", "asyncpg", "session", "django"]


@places()
def test_the_others_run_at_most_twice_when_one_in_fifty_fails(site, driver):
    site.query(PARENT)
    site.query(CHILD)
    names, count = ["deferred", "deferred_in_batch", "raises_in_batch", "raises_in_list"], 300
    bad = set(random.Random(1).sample(range(count), count // 50))
    for name in names:
        site.send(name, [Job(number, f"k{number % 40}", "bad" * (number in bad)) for number in range(count)])

    site.drain("failures", driver=driver)

    left = {(each.subscription, each.body["number"], each.state, each.attempts) for each in unfinished(site)}
    assert left == {(name, number, "dead", 1) for name in names for number in bad}
    for name in names:
        written = [number for (number,) in site.query("select number from child where what = ?", name)]
        assert sorted(written) == sorted(set(range(count)) - bad)
        assert max(Counter(site.notes(name)).values()) <= (1 if name == "deferred" else 2), name


@on_postgres(ONE_OF_EACH)
def test_batch_is_the_most_that_share_a_transaction(site, driver):
    site.query(PARENT)
    site.query(CHILD)
    site.send("batched", map(Job, range(200)))
    site.drain("failures", driver=driver, BATCH="7")
    assert site.query(
        "select sum(n), max(n) from (select count(*) as n from child group by what) as each"
    ) == [(200, 7)]


@on_postgres()
def test_a_run_that_hangs_holds_only_its_own_key_and_locks(site, driver):
    site.query(ACCOUNTS)
    jobs = [Job(number, f"k{number}", "hangs" * (number == 120)) for number in range(199)]
    site.send("hangs", [*jobs, Job(199, "k120")])
    site.start("failures", driver=driver)

    eventually(lambda: [each.body["number"] for each in unfinished(site)] == [120, 199])
    assert len(site.query("select id from account for update skip locked")) == 199

    site.touch("go")
    eventually(lambda: not unfinished(site))
    assert (site.query("select distinct cents from account"), site.notes("hanging")) == ([(1,)], [""])


@on_postgres(ONE_OF_EACH)
def test_handlers_and_requests_that_lock_in_one_order_never_deadlock(site, driver):
    site.query(ACCOUNTS)
    site.send("transfers", map(Job, range(1000)))
    is_over = threading.Event()

    def requests(seed):
        dice, count = random.Random(seed), 0
        with closing(connect(site.url)) as db:
            while not is_over.is_set():
                for account in sorted(dice.sample(range(200), 2)):
                    db.execute("update account set cents = cents where id = %s", [account])
                db.commit()
                count += 1
        return count

    with ThreadPoolExecutor() as threads:
        served = threads.map(requests, range(2))
        try:
            site.drain("failures", driver=driver)
        finally:
            is_over.set()
        assert min(served) > 0

    assert failures(site) == []
    assert site.query("select deadlocks from pg_stat_database where datname = current_database()") == [(0,)]


@pytest.mark.parametrize("stuck", ["stuck", "stuck_with_db", "stuck_in_a_cursor", "stuck_in_a_query"])
def test_a_sync_handler_past_its_timeout_retires_its_worker_and_the_healthy_runs_finish(site, stuck):
    site.query("create table account as select 0 as cents")
    for channel in ("healthy", "healthy_async"):
        site.send(channel, [Job(1)])
    service = site.start("timeouts", "--grace", 0.1)
    eventually(lambda: len(site.notes("starts")) == 2)

    site.send(stuck, [Job(1)])
    service.ready(2)
    site.send("quick", [Job(1)])  # it needs the lock that the stuck one took
    eventually(lambda: site.query("select cents from account") == [(1,)])
    if stuck == "stuck_with_db":
        site.touch("thaw")
        eventually(lambda: site.notes("thawed"))
        (site.project.folder / "thaw").unlink()
    site.touch("go")

    [letter] = eventually(lambda: dead_letters(site))
    assert unfinished(site) == [letter]
    assert failures(site) == ["HandlerTimeout: the handler ran past its timeout of 0.5 s"] * 2
    assert sorted(site.notes("starts")) == ["healthy", "healthy_async"]
    assert site.query("select cents from account") == [(1,)]


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("blocker", ["blocks_loop", "blocks_often"])
def test_the_time_for_which_another_handler_blocks_the_loop_counts_towards_no_timeout(site, blocker):
    site.send("short_timeout", [Job(1, quirk=blocker)])
    site.drain("timeouts")
    assert (failures(site), site.notes("starts")) == ([], ["short_timeout"])


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_a_handler_that_blocks_the_loop_for_good_is_the_only_one_to_fail(site):
    site.send("short_timeout", [Job(1, quirk="blocks_loop_for_good")])
    site.start("timeouts")
    eventually(lambda: dead_letters(site) and len(site.notes("starts")) == 2)
    site.touch("go")
    eventually(lambda: [each.subscription for each in unfinished(site)] == ["blocks_loop_for_good"])
    assert len(failures(site)) == 1


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_a_task_that_blocks_the_loop_after_its_run_costs_the_worker_and_no_attempt(site):
    site.send("short_timeout", [Job(1, quirk="leaves_a_blocker")])
    site.start("timeouts")
    eventually(lambda: len(site.notes("starts")) == 2)
    site.touch("go")
    eventually(lambda: not unfinished(site))
    assert failures(site) == []


@pytest.mark.parametrize("any_store_url", ["postgres"], indirect=True)
def test_the_retry_of_one_that_blocked_the_loop_waits_for_async_runs_and_holds_up_no_others(site):
    site.query("create table account as select 0 as cents")
    site.send("healthy_async", [Job(1)])
    site.start("timeouts")
    eventually(lambda: site.notes("starts"))
    site.send("blocks_loop_twice", [Job(1)])
    running = "select count(*) from postroad.delivery where state = 'running'"
    eventually(lambda: len(site.notes("starts")) == 2 and failures(site) and site.query(running) == [(2,)])

    site.send("quick", [Job(1)])
    eventually(lambda: site.query("select cents from account") == [(1,)])
    assert len(site.notes("blocks")) == 1

    site.touch("go")
    eventually(lambda: dead_letters(site))
    assert (len(site.notes("starts")), len(site.notes("blocks"))) == (2, 2)


@places(drivers=["sqlite3", "psycopg", "async-psycopg", "asyncpg", "session", "async-session"])
def test_a_task_that_outlives_a_failed_run_writes_nothing(site, driver):
    site.query(PARENT)
    site.query(CHILD)
    site.send("leaves_a_task", map(Job, range(5)))
    site.drain("failures", driver=driver)
    assert site.query("select number from child order by 1") == [(number,) for number in range(5)]
    assert (len(site.notes("tasks")), unfinished(site)) == (10, [])


def test_an_async_handler_is_cancelled_and_named_when_the_grace_ends(site):
    [id] = site.send("unwinds", [Job(1)])
    service = site.start("timeouts", "--grace", 0.1)
    eventually(lambda: site.notes("starts"))

    service.signal_all(signal.SIGTERM)

    assert service.wait() == 0
    assert f"unwinds: {id} did not end in time" in service.log
    assert site.notes("unwound") == [""]
    assert [(each.state, each.attempts) for each in unfinished(site)] == [("ready", 0)]
