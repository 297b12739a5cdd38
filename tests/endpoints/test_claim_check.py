import gzip
import hashlib
import io
import logging
import os
import time
import uuid
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import msgspec
import pytest

from postroad import Bus, Context, Group, Reject, Workflow, command, event
from postroad.endpoints import Blob, ClaimCheck
from postroad.endpoints.blobs import claim_check, storage
from postroad.stores.log import reading
from postroad.testing import Harness
from tests.support.waiting import eventually

DAY = 86400


@command("scans.store", id="number")
@dataclass
class Scan:
    number: str
    pdf: Blob


@event("scans.noted")
@dataclass
class Noted:
    text: str


class Compressed:
    content_type = "application/gzip"

    def __init__(self, cls):
        self.cls = cls

    def encode(self, message):
        return gzip.compress(msgspec.json.encode(message), mtime=0)

    def decode(self, body):
        return msgspec.json.decode(gzip.decompress(body), type=self.cls)


@command("scans.bundle", codec=Compressed)
@dataclass
class Bundle:
    number: str
    pages: list[Blob]


@dataclass
class Catalogue:
    items: list[str]


@pytest.fixture(scope="module")
def s3_server():
    """moto's S3 server, on loopback."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path, monkeypatch):
    """The URL and options of an empty blob store."""
    if request.param == "folder":
        return {"url": tmp_path / "blobs"}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"key": "test", "secret": "test", "endpoint_url": request.getfixturevalue("s3_server")}
    bucket = f"b{uuid.uuid4().hex}"
    pytest.importorskip("s3fs").S3FileSystem(**options).mkdir(bucket)
    return {"url": f"s3://{bucket}/blobs", **options}


@pytest.fixture
def later(monkeypatch):
    """Moves the blobs' clock on by days, with two sweeps and a pruning of the stores after each move."""
    passed = [0]
    clock = SimpleNamespace(time=lambda: time.time() + passed[0], time_ns=lambda: int(clock.time() * 1e9))
    monkeypatch.setattr(storage, "time", clock)
    monkeypatch.setattr(claim_check, "time", clock)
    monkeypatch.setattr(reading, "STEP", 2)

    def move(test, *checks):
        test.advance(days=8)
        for _ in range(2):
            passed[0] += 2 * DAY
            for check in checks:
                list(check._bus.store.pruning.prune())
                check.sweep()

    return move


def exists(check, blob):
    try:
        return len(check.read(blob)) == blob.size
    except FileNotFoundError:
        return False


def test_content_of_any_size_comes_back_and_goes_with_its_message(place, later, tmp_path):
    bus, seen = Bus("scans"), []
    blobs = ClaimCheck(bus, **place)
    large = os.urandom(17 << 20)
    (tmp_path / "scan.pdf").write_bytes(large)

    @bus.handler
    def store(scan: Scan) -> None:
        seen.append(blobs.read(scan.pdf) == large)

    with Harness(bus) as test:
        blob = blobs.put(tmp_path / "scan.pdf")
        assert blob == Blob(f"postroad-blob:sha256:{hashlib.sha256(large).hexdigest()}", len(large))
        bus.send(Scan("1", blob))
        bus.send(Scan("1", blobs.put(io.BytesIO(large))))
        test.drain()
        assert seen == [True] and test.dead == []
        assert blobs.read(blobs.put(b"")) == b""
        assert blobs.load(blobs.put(Catalogue(["007"])), Catalogue) == Catalogue(["007"])
        kept = blobs.put(b"kept")
        bus.send(Scan("2", kept), delay=100 * DAY)
        later(test, blobs)
        assert [kept.reference.endswith(each) for each in blobs._blobs.checksums()] == [True]


def test_a_blob_lives_as_long_as_anything_points_to_it(store_url, tmp_path, later):
    bus = Bus("scans")
    blobs = ClaimCheck(bus, tmp_path / "blobs")

    @bus.handler
    def store(scan: Scan, ctx: Context) -> None:
        if scan.number == "dead":
            raise Reject("unreadable")
        if scan.number == "forwarded":
            ctx.send(Noted(f"see {scan.pdf.reference}"), delay=8.5 * DAY)
        if scan.number == "header":
            ctx.send(Noted(""), headers={"scan": scan.pdf.reference}, delay=8.5 * DAY)

    @bus.handler
    def note(noted: Noted) -> None:
        pass

    with Harness(bus, store=store_url) as test:
        put = {name: blobs.put(name.encode()) for name in ("done", "dead", "forwarded", "header", "undone")}
        with closing(test.connect()) as db:
            bus.send(Scan("undone", put["undone"]), tx=db)
            db.rollback()
        bus.send_many(Scan(name, blob) for name, blob in put.items() if name != "undone")
        blobs.sweep()
        assert all(exists(blobs, blob) for blob in put.values())
        later(test, blobs)
        assert [name for name, blob in put.items() if exists(blobs, blob)] == ["dead", "forwarded", "header"]
        later(test, blobs)
        assert [name for name, blob in put.items() if exists(blobs, blob)] == ["dead"]
    assert len(list((tmp_path / "blobs").iterdir())) == 1


def test_a_part_that_an_aggregator_keeps_holds_its_blob(store_url, tmp_path, later):
    bus, seen = Bus("scans"), []
    blobs = ClaimCheck(bus, tmp_path / "blobs")

    @bus.aggregator(by=lambda _: "all", size=4, timeout=100 * DAY)
    def bind(group: Group[Scan]) -> None:
        seen.extend(blobs.read(scan.pdf) for scan in group)

    with Harness(bus, store=store_url) as test:
        bus.send_many(Scan(page, blobs.put(page.encode())) for page in "123")
        later(test, blobs)
        assert test.sent(Scan) == []  # pruned, so only the group's state points to the blobs
        bus.send(Scan("4", blobs.put(b"4")))
        later(test, blobs)
    assert seen == [b"1", b"2", b"3", b"4"] and not list((tmp_path / "blobs").iterdir())


def test_a_blob_that_a_codec_hides_is_held_by_its_message_and_by_a_workflow(store_url, tmp_path, later):
    bus, seen = Bus("scans"), []
    blobs = ClaimCheck(bus, tmp_path / "blobs")

    @bus.workflow(by="number")
    async def bind(bundle: Bundle, flow: Workflow) -> None:
        await flow.sleep(20 * DAY)
        seen.extend(map(blobs.read, bundle.pages))

    with Harness(bus, store=store_url) as test:
        bus.send(Bundle("1", [blobs.put(b"1"), blobs.put(b"2")]), delay=10 * DAY)
        for _ in range(6):
            later(test, blobs)
    assert seen == [b"1", b"2"] and not list((tmp_path / "blobs").iterdir())


def test_a_hidden_blob_that_a_translator_adds_is_held(sqlite_url, tmp_path, later):
    bus, seen = Bus("scans"), []
    blobs = ClaimCheck(bus, tmp_path / "blobs")

    @bus.translator(on="scans.bare", to="scans.bundle")
    def add_cover(bundle: Bundle) -> Bundle:
        return Bundle(bundle.number, [blobs.put(b"cover"), *bundle.pages])

    @bus.aggregator(by="number", size=2, timeout=20 * DAY)
    def bind(group: Group[Bundle]) -> None:
        seen.extend(blobs.read(page) for bundle in group for page in bundle.pages)

    with Harness(bus, store=sqlite_url) as test:
        for page in b"1", b"2":
            bus.send(Bundle("1", [blobs.put(page)]), to="scans.bare")
            later(test, blobs)
            later(test, blobs)
    assert seen == [b"cover", b"1", b"cover", b"2"]


def test_copied_headers_do_not_replace_a_messages_hidden_blobs(sqlite_url, tmp_path, later):
    bus, covers = Bus("scans"), []
    blobs = ClaimCheck(bus, tmp_path / "blobs")

    @bus.handler(on="scans.bare")
    def add_cover(bundle: Bundle, ctx: Context) -> None:
        covers.append(blobs.put(b"cover"))
        ctx.send(Bundle(bundle.number, covers), delay=100 * DAY, headers=dict(ctx.headers))

    with Harness(bus, store=sqlite_url) as test:
        bus.send(Bundle("1", [blobs.put(b"page")]), to="scans.bare")
        for _ in range(3):
            later(test, blobs)
        assert blobs.read(covers[0]) == b"cover"


def test_a_service_with_a_store_of_its_own_keeps_the_blob(place, later):
    sender, receiver = Bus("sender"), Bus("receiver")
    ours, theirs = ClaimCheck(sender, **place), ClaimCheck(receiver, **place)
    with Harness(sender) as test, Harness(receiver) as other:
        blob = ours.put(b"scan")
        receiver.send(Scan("1", blob))  # as a broker would; it waits for a handler
        theirs.sweep()
        later(test, ours)
        assert exists(theirs, blob)
        other.execute("delete from postroad_delivery")
        later(other, theirs)
        assert not exists(theirs, blob)


def test_a_reference_resolves_only_inside_the_store_and_only_to_its_content(tmp_path):
    blobs = ClaimCheck(Bus("scans"), tmp_path / "blobs")
    blob = blobs.put(b"scan")
    (tmp_path / "private").write_text("private")
    for reference in ("../private", f"file://{tmp_path}/private", f"{blob.reference}/../../private", ""):
        with pytest.raises(Reject, match="no reference"):
            blobs.read(Blob(reference, 7))
    [copy] = (tmp_path / "blobs").glob("*/*.copy")
    copy.write_bytes(b"sca")
    with pytest.raises(Reject, match="checksum"):
        blobs.read(blob)
    assert blobs.read(blobs.put(b"scan")) == b"scan"


def test_workers_sweep_by_themselves_and_leave_other_files_alone(sqlite_url, new_project):
    project = new_project(sqlite_url)
    app = project.load("tests.endpoints.apps.sweeping")
    app.bus.send(Scan("1", kept := app.blobs.put(b"kept")))
    orphan = app.blobs.put(b"orphan")
    (project.folder / "blobs" / "notes.txt").touch()
    project.start()
    eventually(lambda: not exists(app.blobs, orphan))
    assert exists(app.blobs, kept) and (project.folder / "blobs" / "notes.txt").exists()
