"""When SQLite waits for the disk."""

from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from postroad.drivers.sqlite import WAL_LIMIT
from postroad.stores.sqlite import locks
from tests.stores.rig import Job, Rig
from tests.support.database import connect, query


@pytest.fixture
def rig(sqlite_url):
    with closing(Rig(sqlite_url)) as opened:
        yield opened


@pytest.mark.parametrize(("name", "level"), [("jobs", "normal"), ("postroad.relay", "full")])
def test_only_a_relays_claim_is_synced(rig, name, level):
    rig.append(Job("a", 1))
    rig.claim(name="parts")  # which joins as a worker
    query(rig.url, "update postroad.subscription set name = ? where name = 'jobs'", name)
    statements = []
    with rig.store.database.connection() as pooled:
        pooled.set_trace_callback(statements.append)
    assert len(rig.claim()) == 1
    assert [each for each in statements if "synchronous" in each] == [f"pragma synchronous = {level}"]


def test_checkpoints_pause_while_a_snapshot_holds_the_log(rig, monkeypatch):
    lock = rig.store.database.write_lock
    monkeypatch.setattr(locks, "_CHECKPOINT_PAUSE", 3600)
    monkeypatch.setattr(lock, "_copy_wal", checkpoint := Mock(wraps=lock._copy_wal))
    with closing(connect(rig.url)) as reader:
        reader.execute("begin")
        reader.execute("select count(*) from postroad_message").fetchall()
        rig.append(Job("a", 0, "x" * WAL_LIMIT))
        for number in range(1, 20):
            rig.append(Job("a", number))
        assert 1 <= checkpoint.call_count <= 2

    lock._next_checkpoint = 0
    for number in (20, 21):
        rig.append(Job("a", number))
    assert Path(f"{rig.store.address.target}-wal").stat().st_size <= WAL_LIMIT
