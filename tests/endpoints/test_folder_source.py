import json
import os
from dataclasses import dataclass

import pytest

from postroad import Bus, DeclarationError, Overloaded, StoreUnavailable, command, document
from postroad.endpoints import File, FolderSource
from postroad.endpoints.folders import scanner
from postroad.endpoints.folders.storage.local import LocalFolder
from postroad.endpoints.polling import MAX_CRASHES
from postroad.formats import EdifactMessage, Segment, to_edifact
from postroad.testing import Harness
from tests.endpoints.partners import OnDisk, problems, sent, serving
from tests.support.waiting import eventually


@command("in.line", key="item")
@dataclass
class Line:
    item: str
    quantity: int


@command("in.numbered", id="item")
@dataclass
class Numbered:
    item: str
    quantity: int


@document("in.interchange")
@dataclass
class Interchange(EdifactMessage):
    pass


@document("in.upload")
@dataclass
class Upload(File):
    pass


class Inbox(OnDisk):
    def __init__(self, folder, bus, test):
        super().__init__(folder)
        self.bus, self.test, self.archive = bus, test, folder / "archive"
        folder.mkdir()

    def serving(self, message=Line, accept=None, **options):
        return serving(self.bus, FolderSource(self.folder, message, **{"quiet": 0} | options), accept)

    def read(self, message=Line, **options):
        with self.serving(message, **options) as intake:
            eventually(lambda: intake.is_idle, timeout=30)

    def sent(self):
        return sent(self.test)

    def problems(self):
        return problems(self.test)


@pytest.fixture
def inbox(tmp_path):
    bus = Bus("depot")
    with Harness(bus) as test:
        yield Inbox(tmp_path / "inbox", bus, test)


def test_the_same_file_adds_nothing_and_new_content_is_read(inbox):
    first, second = "item,quantity\n007,1\n007,1\n", "item,quantity\n007,1\n008,2\n"
    for content in (first, first, second):
        inbox.drop("lines.csv", content)
        inbox.read()
    assert inbox.sent() == [("007", 1), ("007", 1), ("007", 1), ("008", 2)]
    assert sorted(path.read_text() for path in inbox.archive.glob("lines*.csv")) == [first, first, second]
    assert inbox.test.dead == [] and not list(inbox.folder.glob(".postroad/reading/*"))


def test_files_are_read_oldest_first_however_they_were_saved(inbox):
    files = {
        "z.CSV": "\ufeffWeek 5\r\n\r\n ITEM ;Quantity\r\n001;1\r\n\r\n",
        "y.jsonl": '{"item":"002","quantity":2}\n',
        "x.xml": "<Lines><Line><item>003</item><quantity>3</quantity></Line></Lines>",
        os.fsdecode(b"w\xff\n.tsv"): "item\tquantity\nGrüße\t4\n",
    }
    for age, (name, content) in enumerate(files.items()):
        inbox.drop(name, content)
        os.utime(inbox.folder / name, (age, age))
    inbox.read()
    assert inbox.sent() == [("001", 1), ("002", 2), ("003", 3), ("Grüße", 4)]


def test_a_bad_row_is_invalid_and_a_corrected_file_adds_only_that_row(inbox, caplog):
    inbox.drop("lines.csv", "item,quantity\na,1\nb,many\nc,3\n")
    inbox.read(Numbered)
    [dead] = inbox.test.dead
    assert dead.reason == "invalid" and all(part in dead.error for part in ("lines.csv", "row 3", "quantity"))
    assert "1 record(s) of lines.csv are invalid" in caplog.text
    inbox.drop("lines.csv", "item,quantity\na,1\nb,2\nc,3\n")
    inbox.read(Numbered)
    assert inbox.sent() == [("a", 1), ("c", 3), ("b", 2)] and len(inbox.test.dead) == 1


def drop_in_turn(inbox, *files):
    for rows in files:
        name, _, rows = rows.rpartition(": ")
        inbox.drop(name or "lines.csv", "item,quantity\n" + rows.replace(" ", "\n"))
        inbox.read()
    return " ".join(f"{item},{quantity}" for item, quantity in inbox.sent())


def test_a_file_without_ids_goes_in_whole_or_not_at_all(inbox):
    assert drop_in_turn(inbox, "a,1 b,x a,1 c,y") == ""
    [dead] = inbox.test.dead
    assert dead.reason == "invalid" and "lines.csv" in dead.error and "2 of its 4 records" in dead.error
    assert [line.partition(",")[0] for line in dead.error.splitlines()[1:]] == ["row 3", "row 5"]
    assert (inbox.archive / "refused" / "lines.csv").exists()
    assert drop_in_turn(inbox, "a,1 b,2 a,1 c,3", "a,1 b,2 a,1 c,3") == "a,1 b,2 a,1 c,3"


@pytest.mark.parametrize("later", ["fixed.csv: a,1 b,2 c,3", "a,1 b,2 c,4", "a,1 c,3", "c,3 a,1 b,2 d,4"])
def test_a_file_that_resembles_a_refused_one_is_simply_read(inbox, later):
    assert drop_in_turn(inbox, "a,1 b,x c,3", later) == later.rpartition(": ")[2]


def test_a_file_of_only_bad_rows_is_one_dead_letter_of_bounded_size(inbox):
    assert drop_in_turn(inbox, " ".join(["a,x"] * 5000)) == ""
    [dead] = inbox.test.dead
    *listed, rest = dead.error.splitlines()[1:]
    assert len(listed) > 50 and rest == f"and {5000 - len(listed):,} more"


def test_cloudevents_have_ids_so_their_good_ones_go_on(inbox):
    event = {"specversion": "1.0", "source": "/shop", "type": "in.line"}
    lines = [event | {"id": str(n), "data": {"item": "a", "quantity": n}} for n in (1, "x", 3)]
    inbox.drop("events.jsonl", "\n".join(map(json.dumps, lines)))
    inbox.read()
    assert inbox.sent() == [("a", 1), ("a", 3)] and len(inbox.test.dead) == 1


def test_a_hook_that_fails_for_one_record_sends_none(tmp_path):
    bus, broken = Bus("depot"), ["b"]

    @bus.on_send
    def stamp(envelope):
        return {"shop": 1 // (envelope.key not in broken)}

    with Harness(bus) as test:
        inbox = Inbox(tmp_path / "inbox", bus, test)
        assert drop_in_turn(inbox, "a,1 b,2") == "" and "ZeroDivisionError" in test.dead[0].error
        broken.clear()
        assert drop_in_turn(inbox, "a,1 b,2") == "a,1 b,2"


def test_a_row_that_needed_a_setting_is_read_once_it_has_it(inbox):
    @command("in.priced")
    @dataclass
    class Priced:
        item: str
        price: float

    for settings in ({}, {"decimal": ","}):
        inbox.drop("prices.csv", "item;price\na;1\nb;1,234\n")
        inbox.read(Priced, **settings)
    assert inbox.sent() == [("a", 1), ("b", 1.234)]
    assert [dead.reason for dead in inbox.test.dead] == ["invalid"]


def test_a_file_that_cannot_be_read_to_its_end_sends_nothing(inbox):
    rows = "item,quantity\n" + "a,1\n" * 5000 + "ü,2\n"
    message = EdifactMessage([Segment.of("BGM", 220, "1")], type="ORDERS", version="D:96A:UN")
    whole = to_edifact([message] * 3, sender="A", recipient="B", reference="1")
    refused = {
        "latin.csv": rows.encode("cp1252"),
        "cut.json": b'[{"item":"a","quantity":1},{"item"',
        "photo.png": b"\x89PNG",
    }
    for _ in range(2):
        for name, content in refused.items():
            inbox.drop(name, content)
        inbox.drop("cut.edi", whole[: whole.rindex(b"UNT")])
        inbox.read(Interchange, pattern="*.EDI")
        inbox.read()
    assert inbox.sent() == [] and {dead.reason for dead in inbox.test.dead} == {"invalid"}
    errors = sorted(dead.error for dead in inbox.test.dead)
    assert [name in error for name, error in zip(sorted([*refused, "cut.edi"]), errors, strict=True)] == [
        True
    ] * 4
    assert len(list((inbox.archive / "refused").iterdir())) == 8
    (inbox.archive / "refused" / "latin.csv").rename(inbox.folder / "latin.csv")
    inbox.read(encoding="cp1252")
    assert len(inbox.sent()) == 5001


@pytest.mark.parametrize("error", [SystemExit(3), FileNotFoundError(2, "no price list")])
def test_whatever_a_translation_raises_costs_only_its_file(inbox, error):
    def translate(_):
        raise error

    message = EdifactMessage([Segment.of("BGM", 220, "1")], type="ORDERS", version="D:96A:UN")
    inbox.drop("a.edi", to_edifact([message], sender="A", recipient="B", reference="1"))
    inbox.drop("b.csv", "item,quantity\na,1\n")
    inbox.read(translate=translate)
    assert inbox.sent() == [("a", 1)] and ["a.edi" in dead.error for dead in inbox.test.dead] == [True]


def test_a_refusal_quotes_no_sensitive_value(inbox, caplog):
    @command("in.paid", sensitive="iban")
    @dataclass
    class Paid:
        item: str
        iban: str

    inbox.drop("no header.csv", "a,DE-secret\nb,DE-other\n")
    inbox.drop("bad row.csv", "item,iban\na,DE-secret,DE-more\n")
    inbox.read(Paid)
    errors = " ".join(dead.error for dead in inbox.test.dead)
    assert "no header.csv" in errors and "row 2" in errors and "DE-" not in errors + caplog.text


def test_a_file_can_go_whole(inbox):
    for name, content in [("a.xlsx", b"\xff\0"), ("a.xlsx", b"\xff\0"), ("huge.bin", bytes(13 << 20))]:
        inbox.drop(name, content)
        inbox.read(Upload, to="in.elsewhere")
    assert inbox.sent() == [("a.xlsx", "/wA=")]
    [dead] = inbox.test.dead
    assert dead.channel == "in.elsewhere" and "huge.bin" in dead.error


def test_a_file_is_not_read_until_it_is_complete(inbox, tmp_path):
    (tmp_path / "private.csv").write_text("item,quantity\nprivate,1\n")
    (inbox.folder / "link.csv").symlink_to(tmp_path / "private.csv")
    os.mkfifo(inbox.folder / "pipe.csv")
    for name in ("a.csv.part", ".a.csv", "~$a.csv", "a.TMP"):
        inbox.drop(name, "item,quantity\ntemporary,1\n")
    with (inbox.folder / "slow.csv").open("w") as upload:
        upload.write("item,quantity\na,1")
        upload.flush()
        inbox.read()
        assert inbox.sent() == []
        upload.write("00\n")
    inbox.read()
    assert inbox.sent() == [("a", 100)]


def test_a_file_must_be_quiet_for_longer_where_its_writer_cannot_be_seen(inbox, monkeypatch):
    now = [0]
    monkeypatch.setattr(scanner, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    (inbox.folder / ".postroad").mkdir()
    inbox.drop("a.csv", "item")
    storage = LocalFolder(inbox.folder)
    folder = scanner.FolderScanner(storage, "*", None)

    def is_whole_at(moment):
        now[0] = moment
        return bool(folder.complete_files())

    assert [is_whole_at(moment) for moment in (0, 1, 2)] == [False, False, True]
    inbox.drop("a.csv", "item,quantity")
    monkeypatch.setattr(storage, "_can_detect_writers", lambda: False)
    assert [is_whole_at(moment) for moment in (3, 32, 33)] == [False, False, True]


def test_a_file_of_the_same_name_that_arrives_meanwhile_is_read_too(inbox):
    waiting = ["item,quantity\nb,2\n"]

    def accept(real, chunk):
        if waiting:
            inbox.drop("lines.csv", waiting.pop())
        return real(chunk)

    inbox.drop("lines.csv", "item,quantity\na,1\n")
    inbox.read(accept=accept)
    assert inbox.sent() == [("a", 1), ("b", 2)]


def test_it_backs_off_and_reports_until_the_store_takes_more(inbox):
    errors = [Overloaded("full"), StoreUnavailable("away")]

    def accept(real, chunk):
        if len(errors) == 2:
            raise errors.pop(0)
        if errors:
            raise errors[0]
        return real(chunk)

    inbox.drop("lines.csv", "item,quantity\na,1\n")
    with inbox.serving(accept=accept) as intake:
        eventually(lambda: inbox.problems() == ["StoreUnavailable: away"])
        assert not intake.is_idle and not inbox.archive.exists()
    errors.clear()
    inbox.read()
    assert inbox.sent() == [("a", 1)] and inbox.problems() == []


def test_a_file_waits_for_room_in_a_full_subscription(tmp_path):
    bus, seen = Bus("depot"), []

    @bus.handler(max_pending=2)
    def keep(lines: list[Line]) -> None:
        seen.extend(line.quantity for line in lines)

    with Harness(bus) as test:
        inbox, refusals = Inbox(tmp_path / "inbox", bus, test), []

        def accept(real, chunk):
            try:
                return real(chunk)
            except Overloaded as error:
                refusals.append(error)
                raise

        inbox.drop("1.csv", "item,quantity\na,1\na,2\na,3\n")
        inbox.drop("2.csv", "item,quantity\na,4\n")
        with inbox.serving(accept=accept):
            eventually(lambda: refusals)
            assert len(test.sent(Line)) < 4
            eventually(lambda: test.drain() or seen == [1, 2, 3, 4])


def test_an_archive_error_is_reported_and_sends_nothing_twice(inbox):
    inbox.archive.symlink_to("nowhere")
    inbox.drop("lines.csv", "item,quantity\na,1\n")
    with inbox.serving():
        assert "archive" in eventually(inbox.problems)[0]
    inbox.archive.unlink()
    inbox.read()
    assert inbox.sent() == [("a", 1)] and (inbox.archive / "lines.csv").exists()


def test_a_file_that_keeps_killing_its_reader_is_refused(inbox):
    left = inbox.folder / ".postroad" / "reading" / "1"
    left.mkdir(parents=True)
    (left / "lines.csv").write_text("item,quantity\na,1\n")
    (left / ".crashes").write_text("x" * MAX_CRASHES)
    inbox.read()
    assert inbox.sent() == [] and "died" in inbox.test.dead[0].error


@pytest.mark.parametrize("options", [{"archive": "in"}, {"seperator": ";"}, {"to": "a b"}, {"quiet": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(DeclarationError):
        FolderSource("in", Line, **options)


@pytest.mark.parametrize(("store", "mode"), [("sqlite", "locked"), ("postgres", "unlocked")])
def test_every_record_comes_once_and_in_order_through_kills(request, store, mode):
    url = request.getfixturevalue(f"{store}_url")
    project = request.getfixturevalue("new_project")(url)
    project.load("tests.endpoints.apps.killed_source")
    project.query("create table seen (id integer primary key autoincrement, number integer)")
    (project.folder / "inbox").mkdir()
    for file in range(10):
        rows = "".join(f"a,{number}\n" for number in range(30 * file, 30 * file + 30))
        (project.folder / "inbox" / f"{file}.csv").write_text(f"account,number\n{rows}")

    assert project.start("--until-idle", "--workers", 2, env={"DIE": mode}).wait() == 0

    seen = [number for (number,) in project.query("select number from seen order by id")]
    if mode == "unlocked":
        seen.sort(key=lambda number: number // 30)  # files may then interleave
    assert seen == list(range(300))
    assert len(list(project.folder.glob("died-*"))) == 2
    assert len(list(project.folder.glob("inbox/archive/*.csv"))) == 10
