import os
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, Reject, document, event
from postroad.endpoints import File, FolderSink
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.sink import safe_name
from postroad.testing import Harness


@document("sink.export")
@dataclass
class Export(File):
    pass


@event("sink.noted", id="number")
@dataclass
class Noted:
    number: str


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def collect(folder):
    """As a partner does."""
    taken = visible(folder)
    for name in taken:
        (folder / name).unlink()
    return list(taken.items())


@pytest.fixture
def sink(tmp_path):
    sink = FolderSink(tmp_path / "out", Export)
    sink.bus = Bus("exporter")
    sink.bus.include(sink, FolderSink(tmp_path / "notes", Noted))
    return sink


def test_files_keep_to_the_folder_and_overwrite_nothing(sink, tmp_path):
    with Harness(sink.bus) as test:
        for name in ("a.edi", "../up.edi", f"{tmp_path}/root.edi", "..", "", "x" * 300, "Заказ 1.csv"):
            sink.bus.send(Export(name, b"first"))
        sink.bus.send(Export("a.edi", b"second"))
        sink.bus.send(Noted("PO/1"))
        test.drain()
        assert [len(dead.message.name) for dead in test.dead] == [0, 300]
    files = visible(sink.path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "out"]
    assert len(files) == 6 and {"%2E.%2Fup.edi", "%2E.", "Заказ 1.csv"} < files.keys()
    assert files["a.edi"] == b"first"
    assert [files[name] for name in files if name.startswith("a-2") and name.endswith(".edi")] == [b"second"]
    assert visible(tmp_path / "notes") == {"PO%2F1.json": b'{"number":"PO/1"}'}


@given(st.text(min_size=1, max_size=25) | st.text("./\\%\0a", min_size=1))
def test_any_name_is_one_visible_step(name):
    try:
        safe = safe_name(name)
    except Reject:
        assert len(name.encode()) > 85
    else:
        assert Path(safe).parts == (safe,) and safe[0] != "." and "\0" not in safe


def test_a_receipt_lasts_while_its_message_could_run_again(sink, store_url, monkeypatch):
    def sweep():
        for receipt in sink.path.glob(".postroad/sent-*/*"):
            os.utime(receipt, (0, 0))
        sink.sweep(SimpleNamespace(app=sink.bus.application(), stop=threading.Event()))
        return list(sink.path.glob(".postroad/sent-*/*"))

    def move_then_fail(source, target, move=disk.move_durably):
        move(source, target)
        if target.parent == sink.path:
            raise OSError("the share went away")

    monkeypatch.setattr(disk, "move_durably", move_then_fail)
    with Harness(sink.bus, store=store_url, raise_errors=False) as test:
        sink.bus.send(Export("a.edi", b"1"))
        test.drain()
        assert collect(sink.path) == [("a.edi", b"1")]
        assert len(sweep()) == 1
        test.advance(60)
        assert test.waiting == test.dead == collect(sink.path) == sweep() == []


def test_a_file_appears_once_through_a_kill_at_each_step(sqlite_url, new_project):
    project = new_project(sqlite_url)
    app = project.load("tests.endpoints.apps.killed_sink")
    app.bus.send_many(app.Export(f"{n}.txt", b"<%d>" % n) for n in range(3))
    assert project.start("--until-idle", env={"DIE": "1"}).wait() == 0
    assert len(list(project.folder.glob("died-*"))) == 3
    assert sorted((project.folder / "taken").read_text().split("<")) == ["", "0>", "1>", "2>"]
