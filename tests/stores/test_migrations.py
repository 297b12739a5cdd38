import subprocess
import sys
from contextlib import closing

import pytest

from postroad import Bus, StoreError, StoreUnavailable
from tests.stores.rig import Job, Rig
from tests.support.database import query
from tests.support.project import CHECKOUT
from tests.support.records import unfinished


def test_several_processes_migrate_and_register_at_once(any_store_url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": CHECKOUT}
    command = [sys.executable, "-m", "tests.stores.racing_app", any_store_url]
    racers = [subprocess.Popen([*command, str(n)], **pipes) for n in range(4)]
    for racer in racers:
        with racer.stdout:
            racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()

    assert [racer.wait() for racer in racers] == [0] * 4
    assert sorted((each.subscription, each.id) for each in unfinished(any_store_url)) == [
        ("jobs", str(n)) for n in range(4)
    ]


def test_a_store_from_a_newer_version_is_refused(harness):
    query(harness.url, "update postroad.store set version = 99")
    with (
        closing(Bus("old", harness.url)) as bus,
        pytest.raises(StoreError, match=r"format 99.*upgrade Postroad"),
    ):
        bus.send(Job("a", 1))


def test_both_stores_have_the_same_tables_and_columns(sqlite_url, postgres_url):
    for url in (sqlite_url, postgres_url):
        Rig(url).close()
    in_sqlite = query(
        sqlite_url,
        """select substr(t.name, 10), c.name from sqlite_master t, pragma_table_info(t.name) c
        where t.type = 'table' and t.name glob 'postroad_*'""",
    )
    in_postgres = query(
        postgres_url,
        """select table_name, column_name
        from information_schema.columns join information_schema.tables using (table_schema, table_name)
        where table_schema = 'postroad' and table_type = 'BASE TABLE'""",
    )
    assert ("delivery", "holds") in in_sqlite
    # PostgreSQL has a sequence, and keeps track of what lets it pass over dead rows.
    # SQLite keeps two columns that give processes of format 1 a clear error, and its updates in another file.
    assert set(in_sqlite) - set(in_postgres) == {
        ("store", "last_number"),
        ("store", "last_seq"),
        ("store", "token"),
        ("subscription", "next_run_at"),
    }
    assert {table for table, _ in set(in_postgres) - set(in_sqlite)} == {
        "batch",
        "conversation_update",
        "queue_change",
        "queue_state",
        "subqueue",
    }


@pytest.mark.parametrize("content", [None, b"no database, but a letter" * 100])
def test_a_file_that_cannot_be_a_store_is_named_and_left_alone(tmp_path, content):
    path = tmp_path / "letter.txt" if content else tmp_path / "missing" / "store.db"
    if content:
        path.write_bytes(content)
    with pytest.raises(StoreError, match=f"cannot use the store at sqlite:///{path}") as raised:
        Bus("lost", f"sqlite:///{path}").send(Job("a", 1))
    assert not isinstance(raised.value, StoreUnavailable)
    assert not content or path.read_bytes() == content
