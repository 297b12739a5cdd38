"""Stores that the released code wrote open in today's."""

import json
import subprocess
import sys

import pytest

from tests.support.project import CHECKOUT
from tests.support.records import unfinished
from tests.support.waiting import eventually

FORMAT_1 = "7bb347e"
APP = "tests.stores.upgraded_app:bus"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The path under which `postroad` is the released code."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", FORMAT_1, "src"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("the released code is not in this checkout's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return f"{folder / 'src'}:{CHECKOUT}"


def payments(*pairs):
    return "".join(f"{json.dumps({'number': number, 'account': account})}\n" for number, account in pairs)


def test_a_store_of_format_1_is_migrated_under_its_running_worker(project, released):
    def effects():
        return sorted(number for (number,) in project.query("select * from effect"))

    project.query("create table effect (number integer)")
    subprocess.run(
        [sys.executable, "-m", "postroad", "send", APP, "pay", "-"],
        input=payments((1, "a"), (2, "frozen"), (3, "frozen"), (4, "b")).encode(),
        env=project.env | {"PYTHONPATH": released},
        check=True,
    )
    old = project.start(target=APP, env={"PYTHONPATH": released})
    eventually(lambda: [each.state for each in unfinished(project)] == ["dead", "held", *["scheduled"] * 2])
    assert project.query("select version from postroad.store") == [(1,)]

    project.postroad("send", APP, "pay", "-", input=payments((1, "a"), (10, "a")))
    assert project.query("select version from postroad.store") == [(2,)]
    eventually(lambda: effects() == [-11, 1, 4, 10])
    assert old.stop() == 0

    (project.folder / "thawed").touch()
    project.postroad("dead", "retry", "2")
    project.postroad("send", APP, "pay", "-", input=payments((20, "b")))
    project.run_until_idle(target=APP)
    assert (effects(), unfinished(project)) == ([-24, -11, -5, 1, 2, 3, 4, 10, 20], [])
