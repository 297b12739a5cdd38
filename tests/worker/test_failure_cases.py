"""Known faults of other buses, with real processes. Faults that outlast a lease are in test_takeover.py."""

import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.database import connect
from tests.support.markers import notes
from tests.support.records import bodies, dead_letters, failures, unfinished
from tests.support.waiting import eventually
from tests.worker.apps.common import Done, Job
from tests.worker.inline import drain, working
from tests.worker.jobs import effects, load_app


def done(project):
    return [body["number"] for body in bodies(project, "done")]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_an_open_transaction_holds_up_no_later_send_and_its_message_is_handled_once_or_never(
    postgres_url, new_project, ending
):
    project = new_project(postgres_url)
    app = load_app(project, "writer")
    with closing(connect(project.url)) as first, working(app.bus) as until_idle:
        app.bus.send(Job(1, "same"), tx=first)
        app.bus.send(Job(2, "same"))
        eventually(lambda: effects(project) == [2])
        getattr(first, ending)()
        until_idle()
    assert effects(project) == ([2, 1] if ending == "commit" else [2])


def test_two_subscribers_have_one_effect_each_of_an_event_that_arrives_twice(any_project):
    apps = [
        load_app(any_project, "subscriber", BUS_NAME=name, EFFECT=n) for n, name in enumerate(["one", "two"])
    ]
    for app in apps:
        app.bus.register()
    for _ in range(2):
        apps[0].bus.send(Done(1, "k"), id="the same")
        for app in apps:
            drain(app.bus)
    assert effects(any_project) == [0, 1]


def test_a_batch_of_a_b_a_c_has_three_effects(any_project):
    app = load_app(any_project, "writer")
    assert app.bus.send_many(Job(number, "k") for number in (1, 2, 1, 3)) == ["1", "2", "1", "3"]
    drain(app.bus)
    assert effects(any_project) == done(any_project) == [1, 2, 3]


def test_an_id_that_comes_again_with_another_amount_is_one_effect_and_one_conflict(any_project):
    app = load_app(any_project, "writer")
    for job in (
        Job(1, "k", cents=5),
        Job(1, "k", cents=6),
        Job(1, "k", cents=6),
        Job(2, "k"),
    ):
        app.bus.send(job)
    drain(app.bus)
    assert effects(any_project) == [1, 2]
    assert [(each.reason, each.body["cents"]) for each in unfinished(any_project)] == [("conflict", 6)]


def test_sigkill_just_before_and_after_each_commit_gives_one_effect_and_one_outgoing_message(any_project):
    app = load_app(any_project, "killed_at_each_commit")
    app.bus.send_many(Job(number, "k") for number in range(3))

    service = any_project.run_until_idle()

    assert service.log.count("ended by signal 9") == 5
    assert effects(any_project) == done(any_project) == [0, 1, 2]
    assert [echo["number"] for echo in bodies(any_project, "echo")] == [0, 1, 2]
    assert unfinished(any_project) == []


@pytest.mark.parametrize("takes_db", ["", "yes"], ids=["without-db", "with-db"])
def test_one_message_in_100_that_calls_os_exit_is_crashed_and_the_99_succeed(project, takes_db):
    app = load_app(project, "exiting", TAKES_DB=takes_db)
    app.bus.send_many(map(Job, range(100)))

    project.run_until_idle()

    assert [(each.id, each.reason) for each in unfinished(project)] == [("50", "crashed")]
    assert sorted(done(project)) == [number for number in range(100) if number != 50]


def test_sigterm_lets_a_slow_handler_that_sends_finish(project):
    app = load_app(project, "slow")
    app.bus.send_many([Job(1, "k"), Job(2, "k")])
    service = project.start()
    eventually(lambda: notes(project, "started"))

    service.signal_all(signal.SIGTERM)
    eventually(lambda: "stopping" in service.log)
    (project.folder / "go").touch()

    assert service.wait() == 0
    assert effects(project) == done(project) in ([1], [1, 2])
    assert {(each.state, each.attempts) for each in unfinished(project)} <= {("ready", 0), ("held", 0)}


def test_sigterm_releases_a_handler_that_outlasts_the_grace_with_no_attempt_spent(project):
    app = load_app(project, "slow")
    app.bus.send(Job(1))
    service = project.start("--grace", 0.1)
    eventually(lambda: notes(project, "started"))

    assert service.stop() == 0

    assert effects(project) == done(project) == failures(project) == []
    assert project.query("select state, attempts, crash_count from postroad.delivery") == [("ready", 0, 0)]


def test_four_processes_on_sqlite_finish_while_a_fifth_holds_the_write_lock(sqlite_url, new_project):
    project = new_project(sqlite_url)
    app = load_app(project, "writer_and_listener")
    service = project.start("--workers", 4).ready(4)

    with closing(sqlite3.connect(app.bus.store.address.target, timeout=60)) as fifth:
        app.bus.send_many((Job(number, f"k{number % 50}") for number in range(3000)), tx=fifth)
        fifth.commit()
        eventually(lambda: effects(project))
        fifth.execute("begin immediate")
        time.sleep(2)  # holding the lock for this long is the fault under test
        fifth.commit()

    eventually(lambda: not unfinished(project))
    assert sorted(effects(project)) == list(range(3000))
    assert (failures(project), len(service.workers())) == ([], 4)


def test_work_in_flight_goes_on_when_the_handlers_code_changes(project):
    app = load_app(project, "slow")
    app.bus.send_many(Job(number, "k") for number in range(3))
    service = project.start("--grace", 0)
    eventually(lambda: notes(project, "started"))
    service.stop()

    load_app(project, "redeployed")
    project.run_until_idle()

    assert (done(project), effects(project), unfinished(project)) == ([0, -1, -2], [], [])


@pytest.mark.parametrize("takes_db", ["", "yes"], ids=["without-db", "with-db"])
def test_a_sync_handler_past_its_timeout_is_stopped_and_holds_up_only_later_messages(project, takes_db):
    app = load_app(project, "hanging", TAKES_DB=takes_db)
    app.bus.send_many(Job(number, "k" if number % 2 == 0 else None) for number in range(34))

    project.run_until_idle()

    assert [(each.id, each.attempts) for each in unfinished(project)] == [("30", 1), ("32", 0)]
    assert dead_letters(project)[0].error == "HandlerTimeout: the handler ran past its timeout of 1 s"
    assert sorted(done(project)) == [*range(30), 31, 33]


def test_an_unreachable_store_is_one_line_without_the_password(new_project, postgres):
    project = new_project(postgres.url.replace("postgres@", "nobody:hunter2%40x@"))
    project.load("tests.worker.apps.empty")

    finished = project.postroad("run", "app:bus", check=False)

    assert finished.returncode == 1
    [line] = (finished.stdout + finished.stderr).splitlines()
    assert line.startswith("postroad: cannot reach the store at postgresql://nobody:***@127.0.0.1")
    assert "hunter2" not in line
