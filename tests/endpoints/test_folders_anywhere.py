"""What holds for a folder on a disk, on SFTP and on S3 alike."""

import asyncio
import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Proxy
from servers.base import free_port

from postroad import Bus, DeclarationError, Reject, command, document
from postroad.endpoints import ClaimCheck, File, FolderSink, FolderSource
from postroad.endpoints.folders import late_writes, scanner
from postroad.endpoints.folders import sink as sink_module
from postroad.endpoints.folders.storage import s3
from postroad.endpoints.folders.storage import sftp as sftp_module
from postroad.endpoints.folders.storage.opening import open_folder
from postroad.endpoints.servers import ServerUnavailable
from postroad.testing import Harness
from tests.endpoints.partners import collect, problems, read_all, sent, serving
from tests.support.waiting import eventually

remote = pytest.mark.parametrize("partner", ["sftp", "s3"], indirect=True)
sftp = pytest.mark.parametrize("partner", ["sftp"], indirect=True)
bucket = pytest.mark.parametrize("partner", ["s3"], indirect=True)


@command("anywhere.line", key="item")
@dataclass
class Line:
    item: str
    quantity: int


@document("anywhere.export")
@dataclass
class Export(File):
    pass


@pytest.fixture
def test():
    bus = Bus("depot")
    with Harness(bus) as harness:
        harness.source_bus = bus
        yield harness


@pytest.fixture(autouse=True)
def sinks_reach_their_servers(monkeypatch):
    monkeypatch.setattr(sink_module._SinkSubscription, "for_harness", lambda self: self)


def source_of(partner, url=None, options=None, **more):
    options = partner.options if options is None else options
    return FolderSource(
        url or partner.url, Line, storage_options=options, **{"quiet": 0, "every": 0.05} | more
    )


def exporter(url, options):
    bus, sink = Bus("exporter"), FolderSink(url, Export, storage_options=options)
    bus.include(sink)
    return bus, sink


def test_files_are_read_once_and_archived(partner, test):
    good, odd = "item,quantity\na,1\n", "Bestellung ü #1?versionId=2 100%41 [a]*.CSV"
    for name, content in [("a.csv", good), ("a.csv", good), (odd, good), ("bad.csv", "item,quantity\nb,x\n")]:
        partner.drop(name, content)
        partner.drop("next.csv.part", good)
        read_all(test.source_bus, source_of(partner))
    assert sent(test) == [("a", 1), ("a", 1)] and len(test.dead) == 1
    assert list(partner.files()) == ["next.csv.part"] and list(partner.files("archive/refused")) == [
        "bad.csv"
    ]
    assert len(partner.files("archive")) == 3 and {"a.csv", odd} < partner.files("archive").keys()
    assert partner.hidden("reading") == []


def test_a_file_of_the_same_name_that_arrives_meanwhile_is_read_too(partner, test):
    waiting = ["item,quantity\nb,2\n"]

    def accept(real, chunk):
        if waiting:
            partner.drop("lines.csv", waiting.pop())
        return real(chunk)

    partner.drop("lines.csv", "item,quantity\na,1\n")
    read_all(test.source_bus, source_of(partner), accept)
    assert sent(test) == [("a", 1), ("b", 2)]


@bucket
def test_an_object_that_is_replaced_while_it_is_claimed_is_not_lost(partner, test):
    source, waiting = source_of(partner), ["item,quantity\nb,2\n"]

    def copy_then_replace(action, path, call=source._folder._call, **parameters):
        answer = call(action, path, **parameters)
        if action == "copy_object" and waiting:
            partner.drop("lines.csv", waiting.pop())
        return answer

    source._folder._call = copy_then_replace
    partner.drop("lines.csv", "item,quantity\na,1\n")
    read_all(test.source_bus, source)
    assert sent(test) == [("a", 1), ("b", 2)]


@remote
def test_the_archive_can_be_on_this_machine(partner, test, tmp_path):
    for quantity in (1, 2):
        partner.drop("a.csv", f"item,quantity\na,{quantity}\n")
        read_all(test.source_bus, source_of(partner, archive=tmp_path / "kept"))
    assert sorted(path.read_text()[-2] for path in (tmp_path / "kept").glob("a*.csv")) == ["1", "2"]
    assert partner.files() == partner.files("archive") == {} and partner.hidden("reading") == []


@sftp
def test_links_and_unreadable_files_on_the_server_are_left(partner, test):
    partner.drop(".private", "item,quantity\nprivate,1\n")
    (partner.folder / "link.csv").symlink_to(partner.folder / ".private")
    partner.drop("a locked.csv", "item,quantity\nlocked,1\n")
    (partner.folder / "a locked.csv").chmod(0)
    partner.drop("b.csv", "item,quantity\nb,1\n")
    read_all(test.source_bus, source_of(partner, f"{partner.server.url}/~/{partner.folder.name}/"))
    assert sent(test) == [("b", 1)] and "a locked.csv" in problems(test)[0]


@sftp
def test_a_file_that_grows_on_the_server_waits(partner, test):
    partner.drop("a.csv", "item,quantity\na,1")
    source = source_of(partner, quiet=None)
    scans, entries = [], source._folder.entries
    source._folder.entries = lambda folder: scans.append(folder) or entries(folder)
    with serving(test.source_bus, source) as intake:
        eventually(lambda: len(scans) > 10)
        assert not intake.is_idle and sent(test) == [] and list(partner.files()) == ["a.csv"]


def test_the_sink_overwrites_nothing_and_keeps_to_its_folder(partner):
    bus, _ = exporter(partner.url, partner.options)
    with Harness(bus) as test:
        bus.send_many([Export("a.edi", b"1"), Export("a.edi", b"2"), Export("../up ü.edi", b"")])
        test.drain()
    files = partner.files()
    assert sorted(files.values()) == [b"", b"1", b"2"] and {"a.edi", "%2E.%2Fup ü.edi"} < files.keys()


def test_a_retry_after_any_step_publishes_once_though_the_partner_collects(partner):
    """Each step fails in turn after it has had its effect, as when the response is lost."""
    folder = open_folder(partner.url, partner.options)
    names = ["_call"] if isinstance(folder, s3.S3Folder) else ["read", "make_folder", "write", "rename"]
    left = [0]

    def failing(real):
        def step(*arguments, **options):
            result = real(*arguments, **options)
            left[0] -= 1
            if left[0] == 0:
                raise ServerUnavailable
            return result

        return step

    for name in names:
        setattr(folder, name, failing(getattr(folder, name)))
    for step in range(1, 30):
        left[0], receipt = step, f"{folder.own}/sent/{step}"
        try:
            folder.publish_once(receipt, "a.edi", b"mine")
        except ServerUnavailable:
            taken = collect(partner)
            partner.drop("a.edi", "another's")
            folder.publish_once(receipt, "a.edi", b"mine")
            assert sorted(content for _, content in taken + collect(partner)) == [b"another's", b"mine"]
        else:
            break
    assert 5 < step < 29
    folder.close()


def test_writers_that_race_publish_each_file_once(partner):
    """Three runs of each message at once, as when a frozen worker wakes after its claim was taken over."""
    folder = open_folder(partner.url, partner.options)

    def publish(number):
        folder.publish_once(f"{folder.own}/sent/{number // 3}", "same.edi", b"%02d" % (number // 3))

    with ThreadPoolExecutor(9) as threads:
        list(threads.map(publish, range(45)))
    assert sorted(partner.files().values()) == [b"%02d" % number for number in range(15)]
    folder.close()


def test_a_receipt_lasts_while_its_message_could_run_again(partner, monkeypatch):
    bus, sink = exporter(partner.url, partner.options)
    monkeypatch.setattr(sink_module, "_RECEIPT_RETENTION", -60)
    failures = [OSError("the share went away")]

    def publish_then_fail(*arguments, publish=sink._folder.publish_once):
        publish(*arguments)
        if failures:
            raise failures.pop()

    def sweep():
        sink.sweep(SimpleNamespace(app=bus.application(), stop=threading.Event()))
        return partner.hidden("sent")

    sink._folder.publish_once = publish_then_fail
    with Harness(bus, raise_errors=False) as test:
        bus.send(Export("a.edi", b"1"))
        test.drain()
        assert collect(partner) == [("a.edi", b"1")] and len(sweep()) == 1
        test.advance(60)
        assert test.waiting == test.dead == collect(partner) == sweep() == []


@bucket
def test_an_upload_that_the_bucket_may_have_aborted_is_not_called_published(partner, monkeypatch):
    folder = open_folder(partner.url, partner.options)
    folder.publish_once(f"{folder.own}/sent/1", "a.edi", b"1")
    monkeypatch.setattr(s3, "time", SimpleNamespace(time=lambda: time.time() + 2 * 86400))
    folder.publish_once(f"{folder.own}/sent/1", "a.edi", b"1")
    assert collect(partner) == [("a.edi", b"1")]
    with pytest.raises(Reject, match="collected or never written"):
        folder.publish_once(f"{folder.own}/sent/1", "a.edi", b"1")


@remote
def test_an_outage_shows_and_costs_no_attempt(partner):
    with Proxy(partner.server) as proxy:
        bus, _ = exporter(*partner.through(proxy))
        proxy.cut(new=True)
        with Harness(bus) as test, serving(bus, bus.application().sources[0]):
            bus.send(Export("a.edi", b"1"))
            test.advance(35)
            assert test.dead == [] and len(test.waiting) == 1
            assert "cannot reach" in eventually(lambda: problems(test))[0]
            proxy.restore()
            eventually(lambda: test.advance(3) or partner.files() == {"a.edi": b"1"})
            eventually(lambda: not problems(test))


def refusal_of(test, source, caplog):
    caplog.set_level(logging.INFO)
    with serving(test.source_bus, source) as intake:
        [problem] = eventually(lambda: intake.refusal and problems(test))
    assert "s3cret" not in f"{problem}{intake.refusal}{caplog.text}{source.name}{source.path}{source.archive}"
    return problem


@sftp
@pytest.mark.parametrize("known", ["none", "empty", "another"])
def test_an_unknown_host_key_is_refused(partner, test, caplog, tmp_path, monkeypatch, known):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("UserKnownHostsFile none\nStrictHostKeyChecking no\n")
    another = f"[127.0.0.1]:* {(partner.server.folder / 'client.pub').read_text()}"
    if known != "none":
        (tmp_path / ".ssh/known_hosts").write_text(another if known == "another" else "")
    partner.drop("a.csv", "item,quantity\na,1\n")
    source = source_of(partner, options={"client_keys": partner.options["client_keys"]})
    assert "ssh-keyscan -p" in refusal_of(test, source, caplog) and list(partner.files()) == ["a.csv"]


@sftp
def test_a_refused_login_shows_without_its_password(partner, test, caplog):
    url = partner.url.replace("@", ":s3cret%2F@")
    source = source_of(partner, url, {"known_hosts": Path(partner.options["known_hosts"])})
    assert "refuses the login" in refusal_of(test, source, caplog)


@bucket
@pytest.mark.parametrize("wrong", ["secret", "bucket"])
def test_a_wrong_secret_or_bucket_shows(partner, test, caplog, wrong):
    options = partner.options | ({"secret": "s3cret-but-wrong"} if wrong == "secret" else {})
    source = source_of(partner, "s3://missing/in" if wrong == "bucket" else None, options)
    assert "check the bucket, the credentials" in refusal_of(test, source, caplog)


def test_a_password_logs_in(test, tmp_path):
    """OpenSSH takes passwords only for the machine's own accounts, so this server is AsyncSSH's."""

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == ("ann@shop", "p@ss/w:rd")

    async def read():
        key, port = asyncssh.generate_private_key("ssh-ed25519"), free_port()
        url = f"sftp://ann%40shop:p%40ss%2Fw%3Ard@127.0.0.1:{port}/"
        options = {"known_hosts": b"* " + key.export_public_key()}
        source = FolderSource(url, Line, quiet=0, every=0.05, storage_options=options)
        async with asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Server,
            server_host_keys=[key],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(tmp_path)),
        ):
            await asyncio.to_thread(read_all, test.source_bus, source)

    (tmp_path / "a.csv").write_text("item,quantity\na,1\n")
    asyncio.run(read())
    assert sent(test) == [("a", 1)]


@pytest.mark.parametrize(
    ("path", "options", "told"),
    [
        ("ftp://ann:s3cret@127.0.0.1/in", None, "cannot be at ftp://"),
        ("simplecache::s3://bucket/in", None, "cannot be at"),
        (Path("sftp://ann:s3cret@127.0.0.1/in"), None, "not as a Path"),
        ("s3:/bucket/in", None, "looks like a URL"),
        ("ann@127.0.0.1:in", None, "looks like a URL"),
        ("sftp://ann:s3cret/1@127.0.0.1/in", None, "percent-encoded"),
        ("sftp://ann:12#s3cret@127.0.0.1/in", None, "percent-encoded"),
        ("s3://key:s3cret@bucket/in", None, "storage_options"),
        ("sftp://127.0.0.1/in", {"known_hosts": None}, "pose as the server"),
        ("in", {"password": "s3cret"}, "are for a URL"),
    ],
)
@pytest.mark.parametrize("endpoint", [FolderSource, FolderSink])
def test_what_is_no_known_url_is_refused(endpoint, path, options, told):
    with pytest.raises(DeclarationError, match=told) as caught:
        endpoint(path, Export, storage_options=options)
    assert "s3cret" not in str(caught.value)


def test_a_claim_check_takes_no_url_for_a_local_folder_either():
    with pytest.raises(DeclarationError, match="not as a Path"):
        ClaimCheck(Bus("office"), Path("s3://bucket/blobs"))


def test_the_archive_is_not_on_another_server():
    with pytest.raises(DeclarationError, match="archive="):
        FolderSource("sftp://ann@127.0.0.1/in", Line, archive="s3://bucket/kept")


@given(st.text(":@/?#[]% 1a", max_size=6), st.text(":@/?#[]% 1a", max_size=6))
def test_no_password_shows_however_it_is_typed(before, after):
    try:
        source = FolderSource(f"sftp://ann:{before}s3cret{after}@127.0.0.1/in", Line)
        shown = f"{source.name} {source.path} {source.archive}"
    except DeclarationError as error:
        shown = str(error)
    assert "s3cret" not in shown


@bucket
@pytest.mark.parametrize("race", ["lost answer", "frozen worker"])
def test_an_upload_is_completed_once_whatever_races_with_it(partner, race):
    folder, other = (open_folder(partner.url, partner.options) for _ in range(2))
    receipt, taken, races = f"{folder.own}/sent/1", [], [race]

    def complete_late(action, path, call=folder._call, **parameters):
        if action == "complete_multipart_upload" and races.count(race) and races.pop() == "lost answer":
            call(action, path, **parameters)
            taken.extend(collect(partner))
            raise FileExistsError  # The library has sent the request again.
        if action == "complete_multipart_upload" and not taken:
            partner.drop("a.edi", "another's")
            other.publish_once(receipt, "a.edi", b"mine")
            taken.extend(collect(partner))
        return call(action, path, **parameters)

    folder._call = complete_late
    folder.publish_once(receipt, "a.edi", b"mine")
    assert [content for _, content in taken + collect(partner)].count(b"mine") == 1


@sftp
def test_an_upload_that_pauses_at_the_end_of_a_block_waits_longer(partner, monkeypatch):
    now = [0]
    monkeypatch.setattr(scanner, "time", SimpleNamespace(monotonic=lambda: now[0]))
    folder = scanner.FolderScanner(open_folder(partner.url, partner.options), "*", None)
    partner.drop("a.csv", b"x" * 32768)

    def is_whole_at(moment):
        now[0] = moment
        return bool(folder.complete_files())

    assert [is_whole_at(moment) for moment in (0, 60, 600)] == [False] * 3
    partner.drop("a.csv", b"x" * 40000)
    assert [is_whole_at(moment) for moment in (601, 631)] == [False, True]


@sftp
def test_a_file_that_grows_after_it_was_read_is_a_dead_letter(partner, test, monkeypatch):
    monkeypatch.setattr(late_writes, "_INTERVAL", 0)
    partner.drop("a.csv", "item,quantity\na,1")
    with (partner.folder / "a.csv").open("a") as upload, serving(test.source_bus, source_of(partner)):
        eventually(lambda: partner.files("archive"))
        upload.write("00\nb,2\n")
        upload.flush()
        [dead] = eventually(lambda: test.dead)
    assert "still being uploaded" in dead.error and "archive/a.csv" in dead.error


@sftp
def test_a_server_whose_disk_hangs_is_reported(partner, test, monkeypatch):
    def processes(parent):
        with suppress(OSError):  # An earlier test's session may just be ending.
            children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
            return [each for child in map(int, children) for each in processes(child) or [child]]

    def signal_all(pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    with serving(test.source_bus, source_of(partner)) as intake:
        eventually(lambda: intake.is_idle)
        monkeypatch.setattr(sftp_module, "_REQUEST_TIMEOUT", 2)
        partner.drop("first.csv", "item,quantity\nfirst,1\n")
        eventually(lambda: sent(test))  # so that no request with the long timeout is still under way
        reported, set_problem = [], intake.set_problem
        intake.set_problem = lambda problem: reported.append(problem) or set_problem(problem)
        frozen = set()

        def freeze_sessions():
            """On a busy machine a request may just have timed out, so that a new session is opening."""
            frozen.update(processes(partner.server._process.pid))
            signal_all(frozen, signal.SIGSTOP)

        try:
            freeze_sessions()
            partner.drop("a.csv", "item,quantity\na,1\n")
            eventually(lambda: freeze_sessions() or any("TimeoutError" in (each or "") for each in reported))
        finally:
            monkeypatch.undo()
            signal_all(frozen, signal.SIGCONT)
        eventually(lambda: sent(test) == [("first", 1), ("a", 1)])


@sftp
def test_a_mistyped_folder_is_not_made_on_the_partners_server(partner, test, caplog):
    assert "has no folder" in refusal_of(test, source_of(partner, f"{partner.url}/outbond"), caplog)
    assert list(partner.folder.iterdir()) == []


@sftp
def test_an_outbox_that_may_not_be_written_shows_and_costs_no_attempt(partner):
    partner.folder.chmod(0o555)
    bus, _ = exporter(partner.url, partner.options)
    with Harness(bus) as test, serving(bus, bus.application().sources[0]):
        bus.send(Export("a.edi", b"1"))
        assert "denies access" in eventually(lambda: test.advance(3) or problems(test))[0]
        partner.folder.chmod(0o777)
        test.advance(3)
    assert partner.files() == {"a.edi": b"1"}


def test_a_file_that_cannot_be_moved_or_is_named_refused_blocks_no_other(partner, test):
    source = source_of(partner, format="csv")

    def rename(path, target, real=source._folder.rename):
        if path.endswith("a.csv"):
            raise PermissionError
        real(path, target)

    source._folder.rename = rename
    for name, quantity in [("a.csv", 1), ("refused", 2), ("y.csv", "x"), ("z.csv", 3)]:
        partner.drop(name, f"item,quantity\na,{quantity}\n")
    read_all(test.source_bus, source)
    assert sent(test) == [("a", 2), ("a", 3)] and "a.csv" in eventually(lambda: problems(test))[0]


@bucket
def test_a_reader_that_has_lost_the_lock_takes_no_further_file(partner, test):
    source, locks = source_of(partner), test.source_bus.store.source_locks
    attempts = []

    def accept(real, chunk):
        locks.acquire = lambda *holder: attempts.append(holder)
        return real(chunk)

    for number in (1, 2):
        partner.drop(f"{number}.csv", f"item,quantity\na,{number}\n")
    with serving(test.source_bus, source, accept):
        eventually(lambda: len(attempts) > 2)
    assert sent(test) == [("a", 1)] and list(partner.files()) == ["2.csv"]
