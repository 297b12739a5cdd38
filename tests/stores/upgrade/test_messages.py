"""Every message in a store that the released code wrote is handled once, and in order, by today's."""

import json
import time
from collections import Counter

import pytest

from postroad.drivers.psycopg import OwnConnection
from postroad.stores.sqlite import database
from tests.stores.upgrade.support import APP, CREATE_EFFECT, effects, migrate, schema, stored_format
from tests.support.database import is_sqlite
from tests.support.records import unfinished
from tests.support.waiting import eventually

LEFT_BY_THE_WORKER = {
    "pay dead": 5,
    "pay held": 6,
    "pay retrying": 1,
    "lax dead": 1,
    "slow running": 1,
    "remind scheduled": 1,
    "product waiting": 2,
    "price waiting": 1,
    "amend waiting": 2,
    "Case waiting": 1,
    "None waiting": 3,
}


def states(project):
    return Counter(f"{each.subscription} {each.state}" for each in unfinished(project))


def write_every_state(old):
    old.call("first_messages", IS_NEWER="1")
    worker = old.start()

    def has_settled():
        found = states(old.project)
        assert {name: found[name] for name in LEFT_BY_THE_WORKER} == LEFT_BY_THE_WORKER
        assert not [name for name in found if "ready" in name and "slow" not in name]
        return True

    eventually(has_settled)
    worker.kill()
    old.call("operate")


def report(runner):
    """What an operator sees, apart from ages."""
    subscriptions = runner.json("status")["subscriptions"]
    for each in subscriptions:
        for counted in (each, *each["open"]):
            del counted["oldest_seconds"]
        each["ready"] += each.pop("running")  # the migration queues these again
    return subscriptions, runner.json("dead", "list"), runner.json("detour", "list"), runner.json("actions")


def assert_agrees(before, after):
    """Today's reports may have more fields."""
    if isinstance(before, dict):
        for name in before:
            assert_agrees(before[name], after[name])
    elif isinstance(before, list | tuple):
        for pair in zip(before, after, strict=True):
            assert_agrees(*pair)
    else:
        assert before == after


def withdrawals(project, id):
    messages = project.json("trace", id)["messages"]
    return [(each["subscription"], each["outcome"]) for message in messages for each in message["withdrawn"]]


def send(project, channel, *pairs):
    lines = "".join(f"{json.dumps({'key': key, 'number': number})}\n" for key, number in pairs)
    project.postroad("send", APP, channel, "-", input=lines)


def test_messages_in_every_state_survive_a_migration_that_is_killed_at_every_statement(old, project):
    write_every_state(old)
    before = report(old)
    assert "has an older format: run `postroad migrate`" in project.postroad("status", check=False).stderr

    killed = old.python("tests.stores.upgrade.killed", PYTHONPATH=project.env["PYTHONPATH"])
    assert killed.returncode == 0, killed.stderr
    assert int(killed.stdout) > 25
    assert_agrees(before, report(project))
    assert withdrawals(project, "unwanted") == [("pay", "discarded")]
    assert withdrawals(project, "wrong") == [("pay", "superseded")]

    (project.folder / "fixed").touch()
    project.run_until_idle(target=APP)
    found = effects(project)
    assert found["product early"] == [1, 2]
    assert not found.keys() & {"audit a", "pay rejected", "pay edited", "pair a"}

    project.postroad("resume", "audit")
    project.postroad("dead", "retry", "--all", "--reason", "failed")
    send(project, "supplier", ("late", 1))
    send(project, "amend", ("a", 2))
    send(project, "opened", ("a", 2), ("unopened", 5))
    send(project, "closed", ("a", 10))
    project.run_until_idle(target=APP)
    assert effects(project) == {
        "pay a": [1, 2, 3],
        "pay rejected": [1, 2, 3, 4],
        "pay retrying": [1, 2, 3, 4],
        "pay edited": [1, 2],
        "pay discarded": [2, 3],
        "pay conflict": [1],
        "ledger a": [1, 2, 3, 1, 2, 3],  # replayed
        "lax a": [2, 1],
        "remind slow": [1, 2, 3],
        "audit a": [1, 2],
        "screened a": [101, 102],
        "price a": [1, 2],
        "product early": [1, 2],
        "product late": [1, 2],
        "amend a": [1, 2, 3, 4],
        "pair a": [3],
        "case a": [13],
        "case unopened": [15],
        "orphan a": [1, 2],
    }
    assert states(project) == {
        "pay dead": 2,
        "remind scheduled": 1,
        "orphan scheduled": 1,
        "pair scheduled": 1,
    }


def test_a_delayed_message_does_not_overtake_one_that_came_due_in_format_1(old, project):
    old.call("two_delayed_messages")
    migrate(project.url)
    [(last_due_at,)] = project.query("select max(due_at) from postroad.message")
    eventually(lambda: time.time() > last_due_at)
    project.run_until_idle(target=APP)
    assert effects(project) == {"remind a": [1, 2], "remind b": [1]}


@pytest.mark.parametrize(
    ("ends", "numbers"), [(True, [101, 102, 3, 4, 5]), (False, [101, 102, 103, 104, 105])]
)
def test_a_detour_of_format_1_goes_on_or_ends_in_order(old, project, ends, numbers):
    old.call("start_detour", "pass_two")
    migrate(project.url)
    send(project, "screened", ("a", 5))
    if ends:
        project.postroad("detour", "remove", "screened")
    project.postroad("resume", "screened")
    project.run_until_idle(target=APP)

    assert (effects(project), unfinished(project)) == ({"screened a": numbers}, [])
    assert project.query("select 1 from postroad.route where topic = 'passed'") == []


def test_a_relays_backlog_leaves_in_order_through_rabbitmq(rabbitmq, old, project, new_project, tmp_path):
    project.env["POSTROAD_BROKER"] = rabbitmq.url
    old.call("orphans")
    assert states(project).keys() - {"None waiting"}

    receiver = new_project(f"sqlite:///{tmp_path / 'receiver.db'}")
    receiver.env |= {"POSTROAD_BROKER": rabbitmq.url, "BUS": "receiver"}
    receiver.query(CREATE_EFFECT)
    (receiver.folder / "fixed").touch()
    service = receiver.start(target=APP).ready()
    project.start(target=APP)
    eventually(lambda: effects(receiver) == {"orphan a": list(range(10))} and not unfinished(project))
    service.stop()


def test_a_migrated_store_has_the_schema_of_a_new_one(old, project, postgres, tmp_path):
    old.call("payments")
    new = f"sqlite:///{tmp_path / 'new.db'}" if is_sqlite(project.url) else postgres.create_database()
    for url in (project.url, new):
        migrate(url)
    assert schema(project.url) == schema(new)
    assert not [
        each
        for each in schema(new)
        if any(f"{name}_pkey" in each[0] for name in ("reshaping", "feed", "tally"))
    ]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_sqlite_takes_no_step_for_a_finished_message(old, project, tmp_path, monkeypatch):
    connect, steps = database.connect, Counter()

    def counting(address, factory):
        db = connect(address, factory)
        db.set_progress_handler(lambda: steps.update([address.target]), 1)
        return db

    short = f"sqlite:///{tmp_path / 'short.db'}"
    old.call("payments", POSTROAD_STORE=short)
    old.call("payments", "finished_messages")
    monkeypatch.setattr(database, "connect", counting)
    for url in (short, project.url):
        migrate(url)
    few, many = steps.values()
    assert 0 < many < few + 2500  # any scan of the log takes a step for each of its 5,000 messages


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
def test_postgres_reads_and_rewrites_no_finished_message(old, project, monkeypatch):
    execute, touched = OwnConnection.execute, []
    count = """select seq_scan + n_tup_ins + n_tup_upd, idx_tup_fetch > 100, pg_relation_filenode(relid)
        from pg_stat_xact_user_tables where relid = 'postroad.message'::regclass"""

    def counting(connection, query, *arguments, **options):
        if isinstance(query, bytes) and query.startswith(b"update postroad.store"):
            touched.extend(execute(connection, count))
        return execute(connection, query, *arguments, **options)

    old.call("payments", "finished_messages")
    untouched = project.query(count)
    monkeypatch.setattr(OwnConnection, "execute", counting)
    migrate(project.url)
    assert (touched, stored_format(project.url)) == (untouched, 2)
