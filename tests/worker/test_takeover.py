"""Faults that take a lease or longer to show. The cases mostly wait, so they run concurrently."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from servers import Postgres, Proxy

from tests.support.database import query
from tests.support.installed import installed
from tests.support.markers import notes
from tests.support.project import Project
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually
from tests.worker.apps.common import Done, Job
from tests.worker.jobs import effects, load_app


class _ThreadSafeProject(Project):
    _loading = threading.Lock()  # an application reads the environment, which all the threads share

    def load(self, source, name="app"):
        with self._loading:
            return super().load(source, name)


def concurrently(*setups):
    """Turn a function that takes a project into a test. All selected tests start with the first one."""

    def make_test(case):
        @pytest.mark.parametrize("setup", setups)
        def test(started, setup, request):
            started[request.node.nodeid].result()

        test.case = case
        return test

    return make_test


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    selected = [item for item in request.session.items if item.module is request.module]

    def server_for(setup):
        if setup == "own-postgres":
            return installed(Postgres)
        return setup != "sqlite" and request.getfixturevalue("postgres")

    def run(item, folder, server, pooler):
        setup = item.callspec.params["setup"]
        with ExitStack() as stack:
            if setup == "own-postgres":
                stack.enter_context(server)
            url = direct = server.create_database() if server else f"sqlite:///{folder}/store.db"
            if setup == "proxy":
                server = stack.enter_context(Proxy(server))
            if setup in ("proxy", "pgbouncer"):
                url = (pooler or server).url_for(direct)
            project = stack.enter_context(closing(_ThreadSafeProject(folder, url, monkeypatch)))
            project.server, project.direct_url = server, direct
            item.function.case(project)

    with pytest.MonkeyPatch.context() as monkeypatch, ThreadPoolExecutor(len(selected)) as threads:
        # Define the variables now. A thread that added one would break another that is copying them.
        for variable in ("POSTROAD_STORE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            monkeypatch.setenv(variable, os.environ.get(variable, ""))
        futures = {}
        for item in selected:
            setup = item.callspec.params["setup"]
            pooler = setup == "pgbouncer" and request.getfixturevalue("pgbouncer")
            folder = tmp_path_factory.mktemp("project")
            futures[item.nodeid] = threads.submit(run, item, folder, server_for(setup), pooler)
        yield futures


def done(project):
    return [body["number"] for body in bodies(project.direct_url, "done")]


def wait_until_finished(project):
    eventually(lambda: not unfinished(project.direct_url), timeout=120)


@concurrently("sqlite", "postgres")
def test_a_handler_that_runs_far_longer_than_the_takeover_time_is_not_started_again(project):
    app = load_app(project, "long_running")
    for service in [project.start(), project.start()]:
        service.ready()
    app.bus.send(Done(1, "k"))
    eventually(lambda: len(notes(project, "starts")) >= 2)
    (project.folder / "others").touch()
    wait_until_finished(project)
    assert sorted(notes(project, "starts")) == ["awaiting", "blocking", "with_db"]


def start_stuck(project, name="stuck"):
    """Start a service, and wait until its handler is in a transaction with a row locked."""
    project.query("create table total as select 0 as runs")
    app = load_app(project, name)
    app.bus.send_many(Job(number, "k") for number in range(3))
    service = project.start().ready()
    eventually((project.folder / "work").exists)
    return service


def assert_one_effect_each(project):
    assert effects(project) == done(project) == [0, 1, 2]
    assert project.query("select runs from total") == [(3,)]


@concurrently("sqlite", "postgres", "pgbouncer")
def test_the_work_of_a_worker_that_dies_for_good_is_taken_over_by_its_successor(project):
    start_stuck(project).kill()
    project.run_until_idle()
    assert_one_effect_each(project)


@concurrently("own-postgres")
def test_all_finishes_when_the_database_restarts_in_the_middle_of_a_recovery(project):
    start_stuck(project).kill()
    project.start().ready()
    project.server.kill()
    project.server.start()
    wait_until_finished(project)
    assert_one_effect_each(project)


@concurrently("sqlite", "postgres")
def test_a_frozen_worker_is_replaced_and_commits_nothing(project):
    service = start_stuck(project)
    [frozen] = service.workers()
    os.kill(frozen, signal.SIGSTOP)
    wait_until_finished(project)
    assert frozen not in service.workers()
    assert_one_effect_each(project)


@concurrently("postgres", "pgbouncer")
def test_a_frozen_machine_is_taken_over_and_commits_nothing_when_it_thaws(project):
    frozen = start_stuck(project, "stuck_and_sending")
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)
    frozen.signal_all(signal.SIGSTOP)
    (project.folder / "go").touch()

    project.run_until_idle()
    frozen.signal_all(signal.SIGCONT)
    project.query("""select postroad.send('other', '{"number": 8}')""")
    wait_until_finished(project)
    assert frozen.stop() == 0

    assert_one_effect_each(project)
    assert [body["number"] for body in bodies(project, "heard")] == [7, 8]


@concurrently("sqlite")
def test_a_handler_that_keeps_the_gil_past_its_timeout_is_stopped(project):
    app = load_app(project, "holding_the_gil")
    app.bus.send(Job(1))
    service = project.run_until_idle()
    assert [(each.state, each.reason) for each in unfinished(project)] == [("dead", "crashed")]
    assert "in work" in service.log  # the stack shows where it was


@concurrently("proxy")
def test_a_handler_that_fails_while_the_store_is_down_runs_again(project):
    service = start_stuck(project, "stuck_and_failing")
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)

    project.server.cut(new=True)
    (project.folder / "go").touch()
    eventually(lambda: notes(project, "failed") and "cannot reach the store" in service.log)
    time.sleep(2)  # the length of the outage
    project.server.restore()

    wait_until_finished(project)
    assert_one_effect_each(project)
    assert (len(notes(project, "again")), failures(project)) == (1, [])


@concurrently("proxy")
def test_a_handlers_connection_that_goes_silent_spends_no_attempt(project):
    start_stuck(project, "stuck_with_asyncpg")
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)

    project.server.silence()
    (project.folder / "go").touch()

    wait_until_finished(project)
    assert sorted(effects(project)) == [-1, 0, 1, 2]
    assert done(project) == [0, 1, 2]


@concurrently("proxy")
def test_fast_wake_up_returns_after_the_listening_connection_is_killed_or_goes_silent(project):
    store = load_app(project, "empty").bus.store
    stop, wakes = threading.Event(), []
    listening = threading.Thread(target=store.listen, args=[lambda: wakes.append(1), stop])

    def listeners():
        sql = "select pid from pg_stat_activity where datname = current_database() and query = ?"
        return set(query(project.direct_url, sql, "listen postroad"))

    def hears_a_burst():
        before = len(wakes)
        query(project.direct_url, "select pg_notify('postroad', n::text) from generate_series(1, 100) n")
        eventually(lambda: len(wakes) >= before + 100)

    listening.start()
    try:
        known = eventually(listeners)
        for fault in (project.server.cut, project.server.silence):
            fault()
            known |= eventually(lambda known=known: listeners() - known)
            hears_a_burst()
    finally:
        stop.set()
        listening.join()


def step_clock(project, seconds):
    project.query(
        "create or replace function postroad.now() returns float8 language sql volatile "
        f"as $$ select date_part('epoch', clock_timestamp()) + {seconds} $$"
    )


@concurrently("postgres")
def test_a_live_worker_keeps_its_messages_when_the_stores_clock_steps_forward(project):
    first = start_stuck(project)
    second = project.start().ready()
    store = project.load("tests.worker.apps.stuck").bus.store
    # A takeover needs two looks between heartbeats, so one step would show the fault only now and then.
    for step in range(1, 101):
        step_clock(project, 60 * step)
        time.sleep(0.05)  # the time between steps
    assert store.presence.stalled_workers() == []
    (project.folder / "go").touch()
    wait_until_finished(project)
    assert "took over" not in first.log + second.log
    assert failures(project) == []
    assert_one_effect_each(project)


@concurrently("postgres")
def test_a_dead_worker_is_taken_over_when_the_stores_clock_has_stepped_back(project):
    start_stuck(project).kill()
    step_clock(project, -3600)
    eventually(project.load("tests.worker.apps.stuck").bus.store.presence.stalled_workers)
    project.run_until_idle()
    assert_one_effect_each(project)
