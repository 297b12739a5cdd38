import json

import openpyxl
import pytest

from postroad.testing import Harness


@pytest.fixture
def app(project, request):
    app = project.load("tests.cli.apps.files", **getattr(request, "param", {}))
    with Harness(app.bus, store=project.url) as harness:
        app.drain = harness.drain
        yield app


@pytest.fixture
def send(project, cli, app):
    def run(channel, name, content, *options):
        if content is not None and name != "-":
            (project.folder / name).write_text(content)
        done = cli(
            "send", "app:bus", channel, name, "--json", *options, app=app, input=(content or "").encode()
        )
        if done.out:
            report = done.json()
            done.counts = [report[count] for count in ("accepted", "repeats", "conflicts", "bad")]
        app.drain()
        return done

    return run


def test_records_with_ids_go_in_beside_bad_ones_and_never_twice(send, app):
    done = send("pay", "p.csv", "payment,account,cents,pin\np1,a,1,7\np2,a,2,secret\n,a,3,7\np4,a,4,7\n")
    assert (done.code, done.counts) == (1, [2, 0, 0, 2])
    assert [each["number"] for each in done.json()["problems"]] == [3, 4]
    assert "p.csv, row 3" in done.err.replace("line", "row")
    assert "secret" not in done.out + done.err

    done = send("pay", "p.csv", "payment,account,cents,pin\np1,a,1,7\np2,a,2,7\np3,a,3,7\np4,a,5,7\n")
    assert (done.code, done.counts) == (0, [2, 1, 1, 0])
    assert [each.payment for each in app.seen] == ["p1", "p4", "p2", "p3"]


def test_records_without_ids_go_in_whole_or_not_at_all(send, app):
    line = '{"item": "tea", "quantity": 1}\n'
    done = send("restock", "r.jsonl", line + "{oops\n" + line)
    assert (done.code, done.counts, done.json()["withheld"]) == (1, [0, 0, 0, 1], 2)
    assert "r.jsonl, line 2" in done.err
    assert send("restock", "r.json", f"[{line},{line}").counts[0] == 0

    assert send("restock", "r.jsonl", line * 3).counts == [3, 0, 0, 0]
    assert send("restock", "renamed.jsonl", line * 3).counts == [0, 3, 0, 0]
    assert send("restock", "r.json", f"[{line.strip()},{line.strip()}]").counts == [2, 0, 0, 0]
    assert [send("restock", "-", line).counts[0] for _ in range(2)] == [1, 1]
    assert app.seen == [app.Restock("tea", 1)] * 7


def test_valid_records_with_ids_go_in_before_the_place_where_a_file_is_cut_off(send):
    done = send("pay", "p.json", '[{"payment": "p1", "account": "a", "cents": 1},\n{"payment": "p2", ')
    assert (done.code, done.counts[0]) == (1, 1)


def test_two_sheets_of_a_workbook_are_not_duplicates_of_each_other(project, send, app):
    book = openpyxl.Workbook()
    for name in "north", "south":
        sheet = book.create_sheet(name)
        sheet.append(["Item", "Menge"])
        sheet.append(["tea", 2])
    book.save(project.folder / "r.xlsx")

    for name in "north", "south":
        assert send("restock", "r.xlsx", None, "--sheet", name, "--column", "quantity=Menge").counts == [
            1,
            0,
            0,
            0,
        ]
    xml = "<all><Restock><item>tea</item><quantity>2</quantity></Restock></all>"
    assert send("restock", "-", xml, "--format", "xml").code == 0
    assert app.seen == [app.Restock("tea", 2)] * 3


def test_a_wrong_channel_file_or_setting_is_one_line(send):
    for arguments, expected in [
        (("restok", "r.json", "{}"), "did you mean restock?"),
        (("restock", "absent.json", None), "cannot read absent.json: No such file"),
        (("restock", "r.pdf", "{}"), "names no known format"),
        (("restock", "r.csv", "a", "--decimal", ";"), "the `decimal` setting"),
        (("restock", "r.csv", "a", "--column", "item"), "FIELD=HEADING"),
    ]:
        done = send(*arguments)
        assert done.code == 1
        assert expected in done.err
        assert len(done.err.splitlines()) == 1


def test_public_cloudevents_reach_an_envelope_handler_unchanged(project, cli, shared_data):
    from tests.formats.test_cloudevents import INVALID, meaning

    app = project.load("tests.cli.apps.cloudevents")
    expected = {}
    # A channel for each file, since many of them share their source and id.
    for number, path in enumerate(sorted((shared_data / "cloudevents").glob("*/*.json"))):
        done = cli("send", "app:bus", f"in.{number}", path, app=app)
        assert done.code == (path.name in INVALID)
        assert path.name not in INVALID or f"`{INVALID[path.name]}`" in done.err
        events = json.loads(path.read_bytes())
        events = events if isinstance(events, list) else [events]
        expected[f"in.{number}"] = events[path.name in INVALID :]
    project.run_until_idle()

    arrived = {path.name: path.read_bytes().split(b"\0")[:-1] for path in project.folder.glob("in.*")}
    assert sum(map(len, arrived.values())) == 20
    for channel, events in expected.items():
        assert [meaning(json.loads(each)) for each in arrived.get(channel, [])] == list(map(meaning, events))


with_hooks = pytest.mark.parametrize("app", [{"WITH_HOOKS": 1}], ids=["hooks"], indirect=True)


@with_hooks
def test_the_header_option_wins_over_hooks_and_hooks_win_over_the_file(send, app):
    event = {"specversion": "1.0", "id": "1", "source": "partner", "type": "restock", "tenant": "theirs"}
    content = json.dumps(event | {"note": "kept", "data": {"item": "nut", "quantity": 1}})
    done = send("restock", "r.json", content, "--header", "region=eu", "--header", "query=a=b")

    assert done.counts == [1, 0, 0, 0]
    assert app.headers == [{"tenant": "nut", "region": "eu", "query": "a=b", "note": "kept"}]


def test_the_header_option_needs_no_hook(send, app):
    send("raw.rows", "r.csv", "a,b\n1,2\n3,4\n", "--header", "tenant=north")

    assert [each.headers for each in app.seen] == [{"tenant": "north"}] * 2


def test_a_bad_header_is_one_line_and_nothing_is_sent(send, app):
    for pairs in (["a"], ["=1"], ["a =1"], ["a=1", "a=2"], ["postroadhops=1"], ["a=" + "x" * 70_000]):
        done = send("restock", "r.csv", "item,quantity\nnut,1\n", *(f"--header={pair}" for pair in pairs))
        [line] = done.err.splitlines()
        assert done.code == 1 and line.startswith("postroad: --header")
    assert app.seen == []


@with_hooks
@pytest.mark.parametrize("name", ["r.csv", "-"])
def test_a_hook_that_raises_after_a_commits_worth_withholds_records_without_ids(send, app, name):
    app.refused.add("unknown")
    rows = "item,quantity\n" + "".join(f"item{number},1\n" for number in range(2001))
    done = send("restock", name, rows + "unknown,1\n", "--format", "csv")

    [line] = done.err.splitlines()
    assert "2003" in line.replace(",", "") and "an on_send hook raised LookupError: no tenant for" in line
    assert (done.code, done.counts, app.seen) == (1, [0, 0, 0, 0], [])
    app.drain = lambda: None
    assert send("restock", name, rows + "known,1\n", "--format", "csv").counts == [2002, 0, 0, 0]


@with_hooks
def test_records_with_ids_resume_in_order_after_a_hook_raised(send, app):
    app.refused.add("b")
    content = "payment,account,cents,pin\np1,a,1,7\np2,b,2,918273\np3,a,3,7\n"
    done = send("pay", "p.csv", content)
    assert (done.code, done.counts) == (1, [1, 0, 0, 0])
    assert "LookupError" in done.err and "918273" not in done.out + done.err

    app.refused.clear()
    assert send("pay", "p.csv", content).counts == [2, 1, 0, 0]
    assert [each.payment for each in app.seen] == ["p1", "p2", "p3"]
