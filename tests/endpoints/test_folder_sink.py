from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, Reject, document, event
from postroad.endpoints import File, FolderSink
from postroad.endpoints.folders.sink import safe_name
from postroad.endpoints.folders.storage.local import LocalFolder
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


def test_a_harness_writes_to_no_server(monkeypatch):
    bus, sink, written = Bus("exporter"), FolderSink("sftp://depot@127.0.0.1/in", Export), []
    monkeypatch.setattr(sink._folder, "publish_once", lambda *arguments: written.append(arguments))
    bus.include(sink)
    with Harness(bus) as test:
        bus.send_many([Export("a.csv", b"1"), Export("", b"2")])
        test.drain()
        assert written == test.waiting == [] and [each.message.name for each in test.dead] == [""]


def test_a_request_is_answered_once_its_file_is_written(sink):
    with Harness(sink.bus):
        assert sink.bus.request(Export("a.csv", b"1")) is None
        assert visible(sink.path) == {"a.csv": b"1"}


@given(st.text(min_size=1, max_size=25) | st.text("./\\%\0a", min_size=1))
def test_any_name_is_one_visible_step(name):
    try:
        safe = safe_name(name)
    except Reject:
        assert len(name.encode()) > 85
    else:
        assert Path(safe).parts == (safe,) and safe[0] != "." and "\0" not in safe


def test_a_receipt_of_the_first_version_is_honoured(tmp_path):
    for receipt, files in {"published": ["receipt"], "staged": ["receipt", "file"]}.items():
        (folder := tmp_path / ".postroad" / receipt).mkdir(parents=True)
        for name in files:
            (folder / name).write_text("old" if name == "file" else "")
        LocalFolder(tmp_path).publish_once(str(folder), receipt, b"new")
    assert visible(tmp_path) == {"staged": b"old"}
