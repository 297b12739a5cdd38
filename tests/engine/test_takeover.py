"""Faults that take a lease or longer to show. The cases mostly wait, so they all run side by side."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from servers import Postgres, Proxy

from postroad.stores.presence import LEASE
from tests.engine.jobs import effects, notes, write_app
from tests.support.database import query
from tests.support.installed import installed
from tests.support.project import Project
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually


class _SharingProject(Project):
    _writing = threading.Lock()  # importing an application reads the environment

    def write(self, source, name="app"):
        with self._writing:
            return super().write(source, name)


def side_by_side(*places):
    """Make a test of a case that takes a project. All the chosen tests start when the first does."""

    def make_test(case):
        @pytest.mark.parametrize("place", places)
        def test(started, place, request):
            started[request.node.nodeid].result()

        test.case = case
        return test

    return make_test


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    chosen = [item for item in request.session.items if item.module is request.module]

    def server_for(place):
        if place == "own-postgres":
            return installed(Postgres)
        return place != "sqlite" and request.getfixturevalue("postgres")

    def run(item, folder, server, pooler):
        place = item.callspec.params["place"]
        with ExitStack() as stack:
            if place == "own-postgres":
                stack.enter_context(server)
            url = direct = server.create_database() if server else f"sqlite:///{folder}/store.db"
            if place == "proxy":
                server = stack.enter_context(Proxy(server))
            if place in ("proxy", "pgbouncer"):
                url = (pooler or server).url_for(direct)
            project = stack.enter_context(closing(_SharingProject(folder, url, monkeypatch)))
            project.server, project.direct_url = server, direct
            item.function.case(project)

    with pytest.MonkeyPatch.context() as monkeypatch, ThreadPoolExecutor(len(chosen)) as threads:
        for variable in ("POSTROAD_STORE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            monkeypatch.setenv(variable, os.environ.get(variable, ""))  # so that no thread adds one
        futures = {}
        for item in chosen:
            place = item.callspec.params["place"]
            pooler = place == "pgbouncer" and request.getfixturevalue("pgbouncer")
            folder = tmp_path_factory.mktemp("project")
            futures[item.nodeid] = threads.submit(run, item, folder, server_for(place), pooler)
        yield futures


def done(project):
    return [body["number"] for body in bodies(project.direct_url, "done")]


def finishes(project):
    eventually(lambda: not unfinished(project.direct_url), timeout=120)


@side_by_side("sqlite", "postgres")
def test_a_handler_that_runs_far_longer_than_the_takeover_time_is_not_started_again(project):
    app = write_app(
        project,
        f"""
import asyncio, ctypes

@bus.handler
def blocking(done: Done) -> None:
    note("starts", "blocking")
    block_until("others")
    ctypes.PyDLL(None).sleep({int(LEASE) + 4})  # which keeps the GIL

@bus.handler
async def awaiting(done: Done) -> None:
    note("starts", "awaiting")
    await asyncio.sleep({LEASE + 4})

@bus.handler
def with_db(done: Done, db: Db) -> None:
    note("starts", "with_db")
    time.sleep({LEASE + 4})
""",
    )
    for service in [project.start(), project.start()]:
        service.ready()
    app.bus.send(app.Done(1, "k"))
    eventually(lambda: len(notes(project, "starts")) >= 2)
    (project.folder / "others").touch()
    finishes(project)
    assert sorted(notes(project, "starts")) == ["awaiting", "blocking", "with_db"]


STUCK_ONCE = """
@bus.handler(retry=Retry(attempts=1))
def work(job: Job, db: Db) -> Done:
    execute(db, "update total set runs = runs + 1")
    done = write(db, job)
    if first_time("work"):
        block_until("go")
    return done
"""


def stuck_at_work(project, handlers=STUCK_ONCE):
    """A service whose handler is in the middle of its transaction, with a row locked."""
    project.query("create table total as select 0 as runs")
    app = write_app(project, handlers)
    app.bus.send_many(app.Job(number, "k") for number in range(3))
    service = project.start().ready()
    eventually((project.folder / "work").exists)
    return service


def assert_one_effect_each(project):
    assert effects(project) == done(project) == [0, 1, 2]
    assert project.query("select runs from total") == [(3,)]


@side_by_side("sqlite", "postgres", "pgbouncer")
def test_the_work_of_a_worker_that_dies_for_good_is_taken_over_by_its_successor(project):
    stuck_at_work(project).kill()
    project.run_until_idle()
    assert_one_effect_each(project)


@side_by_side("own-postgres")
def test_all_finishes_when_the_database_restarts_in_the_middle_of_a_recovery(project):
    stuck_at_work(project).kill()
    project.start().ready()
    project.server.kill()
    project.server.start()
    finishes(project)
    assert_one_effect_each(project)


@side_by_side("sqlite", "postgres")
def test_a_frozen_worker_is_replaced_and_commits_nothing(project):
    service = stuck_at_work(project)
    [frozen] = service.workers()
    os.kill(frozen, signal.SIGSTOP)
    finishes(project)
    assert frozen not in service.workers()
    assert_one_effect_each(project)


@side_by_side("postgres", "pgbouncer")
def test_a_frozen_machine_is_taken_over_and_commits_nothing_when_it_thaws(project):
    without_db = """
@bus.handler(on="other")
def other(job: Job) -> None:
    if first_time("other"):
        block_until("go")
    bus.send(Done(job.number, None), to="heard")
"""
    frozen = stuck_at_work(project, STUCK_ONCE + without_db)
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)
    frozen.signal_all(signal.SIGSTOP)
    (project.folder / "go").touch()

    project.run_until_idle()
    frozen.signal_all(signal.SIGCONT)
    project.query("""select postroad.send('other', '{"number": 8}')""")
    finishes(project)
    assert frozen.stop() == 0

    assert_one_effect_each(project)
    assert [body["number"] for body in bodies(project, "heard")] == [7, 8]


@side_by_side("sqlite")
def test_a_handler_that_keeps_the_gil_past_its_timeout_is_stopped(project):
    app = write_app(
        project,
        """
import ctypes

@bus.handler(timeout=0.5)
def work(job: Job) -> Done:
    if job.number == 1:
        ctypes.PyDLL(None).sleep(600)
    return Done(job.number, job.key)
""",
    )
    app.bus.send(app.Job(1))
    service = project.run_until_idle()
    assert [(each.state, each.reason) for each in unfinished(project)] == [("dead", "crashed")]
    assert "in work" in service.log  # the stack shows where it was


@side_by_side("proxy")
def test_a_handler_that_fails_while_the_store_is_down_runs_again(project):
    without_db = """
@bus.handler(on="other", retry=Retry(attempts=1))
def other(job: Job) -> None:
    if first_time("other"):
        block_until("go")
        note("failed")
        raise ConnectionError
    note("again")
"""
    service = stuck_at_work(project, STUCK_ONCE + without_db)
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)

    project.server.cut(new=True)
    (project.folder / "go").touch()
    eventually(lambda: notes(project, "failed") and "cannot reach the store" in service.log)
    time.sleep(2)  # the length of the outage
    project.server.restore()

    finishes(project)
    assert_one_effect_each(project)
    assert (len(notes(project, "again")), failures(project)) == (1, [])


@side_by_side("proxy")
def test_a_handlers_connection_that_goes_silent_spends_no_attempt(project):
    with_asyncpg = """
import asyncpg

@bus.handler(on="other", retry=Retry(attempts=1))
async def other(job: Job, db: asyncpg.Connection) -> None:
    await db.execute("insert into effect (number) values (-1)")
    if first_time("other"):
        block_until("go")
"""
    stuck_at_work(project, STUCK_ONCE + with_asyncpg)
    project.query("""select postroad.send('other', '{"number": 7}')""")
    eventually((project.folder / "other").exists)

    project.server.silence()
    (project.folder / "go").touch()

    finishes(project)
    assert sorted(effects(project)) == [-1, 0, 1, 2]
    assert done(project) == [0, 1, 2]


@side_by_side("proxy")
def test_fast_wake_up_returns_after_the_listening_connection_is_killed_or_goes_silent(project):
    store = write_app(project, "").bus.store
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
