import itertools
import json
import re
import threading

import pytest

from postroad.testing import Harness

APP = "tests.cli.apps.orders"
NASTY = "\x1b]0;title\x07\x9b2J\u202e[red]x[/] :smile:"
HIDDEN_ERROR = "ValueError at app.py:25 in place (text hidden)"
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def app(project):
    app = project.load(APP)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = lambda: harness.advance(1)
        yield app


def test_no_command_lets_a_control_character_or_a_secret_through(app, cli):
    id = f"1{NASTY}"
    app.bus.send_many([app.Place(id, NASTY, NASTY), app.Place("2", NASTY, "")])
    app.drain()

    for command in (
        ["dead", "list"],
        ["dead", "show", id],
        ["trace", id],
        ["search", NASTY],
    ):
        readable, as_json = cli(*command), cli(*command, "--json")
        assert (readable.code, as_json.code) == (0, 0)
        assert "[red]x[/] :smile:" in readable.out
        assert as_json.json()
        assert not CONTROLS.search(readable.out + as_json.out)
        assert "4111-1111" not in readable.out + as_json.out
    for done in (
        cli("dead", "export"),
        cli("reveal", id),
        cli("dead", "show", NASTY),
    ):
        assert NASTY[-10:] in done.out + done.err
        assert not CONTROLS.search(done.out + done.err)
    [letter] = cli("dead", "list", "--json").json()
    assert [letter[name] for name in ("id", "subscription", "reason", "error", "attempts")] == [
        id, "place", "failed", HIDDEN_ERROR, 2,
    ]  # fmt: skip


def test_letters_are_fixed_from_the_command_line(app, cli):
    app.bus.send_many([app.Place("1", "a", "x"), app.Place("1", "a", "y"), app.Place("2", "b", "x")])
    app.drain()
    assert "--all" in cli("dead", "discard").err

    done = cli("dead", "retry", "--all")
    assert (done.code, done.out) == (0, "Retried 2 letters.\n")
    assert "Left out 1 conflict letter" in done.err
    assert "--reason conflict" in done.err
    app.drain()
    assert cli("dead", "discard", "--all", "--reason", "conflict", "--json").json() == {"discarded": 1}

    fixed = b'{"number": "1", "customer": "a", "note": "", "card": "********"}'
    dry_run = cli("dead", "dry-run", "app:bus", "1", "--body", "-", app=app, input=fixed)
    assert "outside calls" in dry_run.err.splitlines()[0]
    assert dry_run.out == "It would be handled, and send 0 messages.\n"
    assert (
        cli("dead", "edit", "1", "--body", "-", "--retry", input=fixed).out == "Edited 1, and retried it.\n"
    )
    lines = cli("dead", "export").out.replace('"note":"x"', '"note":""')
    assert cli("dead", "import", "-", "--json", input=lines.encode()).json()["edited"] == 1
    cli("dead", "retry", "2")
    app.drain()

    assert cli("dead", "list", "--json").json() == []
    assert [each["verb"] for each in cli("actions", "--json").json()][:5] == [
        "retry",
        "edit",
        "export",
        "retry",
        "edit",
    ]


def test_limits_and_pauses_show_in_status(app, cli):
    assert [cli("pause", "place").code, cli("limit", "place", "--rate", 2.5).code] == [0, 0]
    assert "place is paused\nplace has its rate set to 2.5" in cli("status").out
    assert [cli("resume", "place").code, cli("limit", "place", "--reset").code] == [0, 0]
    assert "paused" not in cli("status").out
    assert cli("waiting").out == "Nothing waits.\n"
    assert cli("detour", "list", "--json").json() == []


def test_run_logs_failures_as_text_and_as_json(project):
    app = project.load(APP)
    app.bus.send(app.Place("1", "a", NASTY))
    readable = project.run_until_idle().log
    app.bus.send(app.Place("2", "b", NASTY))
    as_json = project.run_until_idle("--json").log

    assert re.search(
        r"^\d{4}-\d\d-\d\d \S+ WARNING place: 1 failed, attempt 1: ValueError at app.py", readable, re.M
    )
    assert re.search(r"ERROR +place: 1 is a dead letter \(failed\)", readable)
    assert "card=********" in readable
    [dead] = [entry for entry in map(json.loads, as_json.splitlines()) if entry["level"] == "error"]
    assert (dead["subscription"], dead["id"], dead["reason"], dead["attempts"]) == ("place", "2", "failed", 2)
    assert dead["error"] == HIDDEN_ERROR
    assert "raise ValueError" in dead["traceback"]
    assert not CONTROLS.search(readable + as_json)
    assert "4111-1111" not in readable + as_json


def test_tail_prints_new_messages_with_controls_escaped(app, cli):
    has_ended = threading.Event()

    def keep_sending():
        for number in itertools.count():
            if has_ended.wait(0.02):
                return
            app.bus.send(app.Place(str(number), "a", NASTY))

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        done = cli("tail", "orders.#", "--count", 2)
    finally:
        has_ended.set()
        sender.join()

    assert done.out.count('"card": "********"') == len(done.out.splitlines()) == 2
    assert not CONTROLS.search(done.out)
