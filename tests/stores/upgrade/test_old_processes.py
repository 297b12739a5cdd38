"""Processes of the released version that are running when today's migrates their store."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from postroad.stores.postgres import migrator
from postroad.stores.sqlite import store
from tests.stores.upgrade.support import APP, contents, effects, migrate
from tests.support.database import is_sqlite
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually

REFUSAL = "has format 2, so this process can handle no more messages: upgrade Postroad"
# An old routine that was already waiting for the migration's lock fails on what the migration has dropped.
DROPPED = "next_run_at|suspicion|crashes|sorts|topics|reshaping|feed|tally|note|function postroad"
INTERRUPTED = re.compile(rf"postgresql://.* refused: .*\b({DROPPED})\b.* does not exist; trying again$")


def send(old, channel, key, *numbers):
    lines = "".join(f"{json.dumps({'key': key, 'number': number})}\n" for number in numbers)
    (old.project.folder / "sent.jsonl").write_text(lines)
    assert old.python("postroad", "send", APP, channel, "sent.jsonl").returncode == 0


def complaints(service):
    return [line for line in service.log.splitlines() if " INFO " not in line.upper()]


def assert_stops_cleanly(service):
    eventually(lambda: REFUSAL in service.log)
    assert service.stop() == 0
    others = [line for line in complaints(service) if REFUSAL not in line]
    assert [line for line in others if not INTERRUPTED.search(line)] == []


def test_a_busy_worker_stops_handling_and_says_why(old, project):
    send(old, "audit", "a", *range(300))
    assert old.python("postroad", "limit", "audit", "--rate", "30").returncode == 0
    worker = old.start()
    eventually(lambda: effects(project))
    migrate(project.url)
    handled = effects(project)
    assert_stops_cleanly(worker)
    assert effects(project) == handled

    assert project.json("status")["workers"] == {}
    project.postroad("limit", "audit", "--reset")
    project.run_until_idle(target=APP)
    assert (effects(project), failures(project)) == ({"audit a": list(range(300))}, [])


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
def test_senders_and_workers_under_load_see_no_error(old, project):
    def keep_sending(request, how):
        sent = 0
        while not migrated.is_set():
            assert request(how, sent) is None
            sent += 1
        return sent

    migrated = threading.Event()
    workers = old.start("--workers", 2).ready(2)
    with old.server() as first, old.server() as second, ThreadPoolExecutor() as threads:
        senders = [
            threads.submit(keep_sending, first, "send"),
            threads.submit(keep_sending, second, "send_in_transaction"),
        ]
        try:
            eventually(lambda: len(effects(project).get("remind web", [])) > 100)
            migrate(project.url)
        finally:
            migrated.set()
        sent = [number for sender in senders for number in range(sender.result())]
    assert_stops_cleanly(workers)
    project.run_until_idle(target=APP)
    assert sorted(effects(project)["remind web"]) == sorted(sent)


def test_a_worker_that_runs_until_idle_exits_with_one_line(old, project):
    send(old, "pay", "retrying", 1)
    worker = old.start("--until-idle").ready()
    migrate(project.url)
    assert worker.wait() == 1
    assert REFUSAL in worker.log.splitlines()[-1]
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("handler", ["slow", "stuck"])
def test_a_running_handler_gets_time_to_finish(old, project, monkeypatch, handler):
    for module in (store, migrator):
        monkeypatch.setattr(module, "DRAIN_TIMEOUT", 100)
    send(old, handler, "a", 1)
    worker = old.start()
    eventually((project.folder / handler).exists)
    with ThreadPoolExecutor() as threads:
        migration = threads.submit(migrate, project.url)
        if not is_sqlite(project.url):
            eventually(
                lambda: project.query("select count(*) > 5 from pg_locks where locktype = 'advisory'")[0][0]
            )
        (project.folder / "fixed").touch()
        migration.result()
    assert_stops_cleanly(worker)
    project.run_until_idle(target=APP)
    assert effects(project)["remind a"] == [1]
    assert (project.folder / handler).read_text() == "run\n"


@pytest.mark.parametrize(
    ("store_url", "handler"),
    [("sqlite", "slow"), ("postgres", "slow"), ("postgres", "stuck")],
    indirect=["store_url"],
)
def test_a_handler_that_outlasts_the_migration_commits_nothing(old, project, monkeypatch, handler):
    for module in (store, migrator):
        monkeypatch.setattr(module, "DRAIN_TIMEOUT", 0)
    send(old, handler, "a", 1, 2)
    worker = old.start()
    eventually((project.folder / handler).exists)
    migrate(project.url)
    eventually(lambda: REFUSAL in worker.log)
    (project.folder / "fixed").touch()
    assert worker.stop() == 0
    assert "Traceback" not in worker.log
    assert effects(project) == {}
    assert project.query("select state, attempts, crash_count from postroad.delivery where position = 1") == [
        ("ready", 0, 0)
    ]

    project.run_until_idle(target=APP)
    assert effects(project) == {"remind a": [1, 2]} | ({"stuck a": [1, 2]} if handler == "stuck" else {})
    assert failures(project) == []


def test_a_send_is_delivered_on_postgres_and_refused_on_sqlite(old, project):
    with old.server() as request:
        assert request("send", 1) is None
        migrate(project.url)
        errors = [request("send", 2), request("send_in_transaction", 3), request("send_many", 4)]
    if is_sqlite(project.url):
        assert all("can send no more messages: upgrade Postroad" in error for error in errors), errors
    else:
        assert errors == [None] * 3
    expected = [1] if is_sqlite(project.url) else [1, 2, 3, 4, 5]
    assert project.query("select count(*) from postroad.message") == [(len(expected),)]
    project.run_until_idle(target=APP)
    assert effects(project) == {"remind web": expected}


def test_a_prepared_claim_and_pruning_name_the_remedy(old, project):
    with old.server() as request:
        for token in range(10):  # psycopg prepares a statement once it has run five times
            assert request("claim", token) is None
        migrate(project.url)
        for name in "claim", "prune":
            assert REFUSAL in request(name, 10)


def test_commands_refuse_and_an_open_console_changes_nothing(old, project):
    send(old, "pay", "rejected", 1, 2)
    assert old.start("--until-idle").wait() == 0
    with old.server() as request:
        migrate(project.url)
        before = contents(project.url)
        assert all(request(name) for name in ("retry", "discard", "replay", "unsubscribe", "status"))
    for command in (["status"], ["dead", "discard", "--all"], ["run", APP]):
        [line] = old.python("postroad", *command).stderr.splitlines()
        assert line.endswith("upgrade Postroad")
    assert contents(project.url) == before
    assert [each.state for each in unfinished(project)] == ["dead", "held"]
