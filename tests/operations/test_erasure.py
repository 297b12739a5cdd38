"""After an erasure, what a person wrote is nowhere in the store, and everyone else's messages go on."""

import os
import pty
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import RequestFailed
from postroad.operations import NotFound, Operations, Refused, Selection, Subject
from postroad.operations.access import Access
from postroad.operations.erasure import search
from postroad.supervisor.alerts import _alert
from postroad.testing import Harness
from tests.support import database
from tests.support.waiting import eventually

SECRET = "7-Elm-Street"
NOTE = {"note": f"from {SECRET}"}
ANN = Subject(key="ann")


@pytest.fixture
def app(project):
    return project.load("tests.operations.apps.people", BLOBS=project.folder / "blobs")


@pytest.fixture
def test(app, project):
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        yield harness


@pytest.fixture
def api(app, test):
    """On the harness's clock."""
    return Operations(app.bus.store, "ada")


def places_with(project, text=SECRET):
    """The tables that hold a text, and on SQLite the files as well."""
    if database.is_sqlite(project.url):
        file = Path(project.url.removeprefix("sqlite:///"))
        # Another process reads them, since closing a file would drop this process's locks on it.
        grep = ["grep", "-rlF", text, *map(str, file.parent.glob(f"{file.name}*"))]
        files = subprocess.run(grep, capture_output=True, text=True).stdout.split()
        names = project.query("select name from sqlite_master where type = 'table'")
    else:
        files = []
        names = project.query("select 'postroad.' || tablename from pg_tables where schemaname = 'postroad'")
    tables = [name for (name,) in names if text in repr(project.query(f"select * from {name}"))]
    return sorted(name.removeprefix("postroad")[1:] for name in tables) + files


def erase(api, subject=ANN):
    preview, erased = api.erasure.preview(subject), api.erasure.erase(subject, timeout=5)
    assert erased == preview
    return erased


def outcomes(api, id):
    [message] = [each for each in api.trace(id).messages if each.id == id]
    return {each.subscription: each.outcome for each in message.withdrawn}


@pytest.mark.parametrize("subject", [ANN, Subject(tenant="acme")], ids=["key", "tenant"])
def test_nothing_that_a_person_wrote_stays_anywhere(app, test, api, project, subject):
    bus, options = app.bus, {"headers": NOTE, "tenant": "acme"}
    bus.send(app.Write("bob", "bob", "Bob's words", company="other"))
    bus.send(app.Write("handled", "ann", SECRET), **options)
    assert bus.request(app.Write("asked", "ann", SECRET, "echo"), **options) == app.Echo(SECRET)
    bus.send(app.Write("handled", "ann", f"{SECRET}, as a conflict"), **options)
    bus.send(app.Write("dead", "ann", SECRET, "reject"), reply_to="people.faults", **options)
    bus.send(app.Sign("ann", "parks", 1, SECRET), **options)
    bus.send(app.Queue("ann", "desk", 2, SECRET), **options)
    bus.send(app.Order("ann", "order", SECRET), **options)
    bus.send(app.Apply("ann", "case", SECRET * 200), **options)
    bus.send(app.Ask("ann", SECRET), **options)
    test.drain()
    edit = app.Write("dead", "ann", f"{SECRET}, edited", "reject")
    api.mending.edit("dead", msgspec.json.encode(edit))
    api.mending.retry(Selection(error=f"take {SECRET}"))
    test.drain()
    assert {"action", "delivery", "failure", "message", "state"} <= set(places_with(project))

    erased = erase(api, subject)

    assert places_with(project) == []
    assert erased.states == dict.fromkeys(["Delivery", "application", "petition", "poll", "serve"], 1)
    assert (erased.messages, bool(erased.effects)) == (sum(erased.channels.values()), subject == ANN)
    assert [each.detail for each in api.actions() if each.verb != "edit"] == [
        f"{subject}: {erased.messages} messages",
        "error=(erased)",
    ]
    assert test.sent(app.Written) == [app.Written("news", "Bob's words")]
    app.seen.clear()
    test.advance(days=2)
    assert (app.seen, test.dead, test.waiting) == (["dead erased"], [], [])
    assert erase(api, subject).messages == 0
    assert api.waiting.openings() == []


@pytest.mark.parametrize("state", ["ready", "scheduled", "retrying", "waiting", "dead"])
def test_an_unfinished_message_ends_as_erased_and_frees_its_key(app, test, api, state):
    then = {"retrying": "fail", "waiting": "wait", "dead": "reject"}.get(state, "publish")
    app.bus.send(app.Write("first", "ann", SECRET, then), delay=60 if state == "scheduled" else None)
    if state != "ready":
        if state != "scheduled":
            app.bus.send(app.Write("held", "ann", "behind it"))
        test.drain()
    assert state in {each.state for each in api.search("first").messages[0].unfinished}

    erase(api, Subject(id="first"))
    app.bus.send(app.Write("later", "ann", "later"))
    test.advance(days=1)

    assert outcomes(api, "first")["write"] == "erased"
    held = ["behind it"] * (state not in ("ready", "scheduled"))
    assert [each for each in app.seen if not each.startswith("read")] == [*held, "later"]
    assert (test.dead, test.waiting) == ([], [])


def test_a_resend_is_still_a_duplicate(app, test, api, project):
    request = app.Write("asked", "ann", SECRET, "echo")
    app.bus.request(request)
    app.bus.send(app.Write("unhandled", "ann", SECRET))
    erase(api)
    app.seen.clear()

    app.bus.send(app.Write("unhandled", "ann", SECRET))
    app.bus.send(app.Write("unhandled", "ann", SECRET), replace=True)
    app.bus.send_many([app.Write(id, "ann", f"{SECRET}, changed") for id in ("asked", "unhandled")])
    with pytest.raises(RequestFailed, match=r"people\.write was erased"):
        app.bus.request(request)
    test.drain()

    assert (app.seen, test.dead, places_with(project)) == ([], [], [])
    app.bus.send(app.Write("unhandled", "ann", "a new reminder"), replace=True, delay=5)
    test.advance(5)
    assert app.seen[0] == "a new reminder"


def test_reports_replays_and_imports_respect_an_erasure(app, test, api, project):
    app.bus.send(app.Write("bob", "bob", "kept"))
    app.bus.send(app.Write("handled", "ann", SECRET))
    app.bus.send(app.Write("dead", "ann", SECRET, "reject"))
    test.drain()
    exported = [msgspec.json.encode(each) for each in api.transfer.export(Selection())]
    erase(api)
    app.seen.clear()

    assert api.transfer.import_lines(exported).problems == [
        "line 1: 'dead' has been erased, and cannot come back: delete your copy of it"
    ]
    with pytest.raises(NotFound):
        api.mending.retry(Selection(ids=("dead",)))
    test.advance(1)
    api.subscriptions.replay("read", test.now - timedelta(days=1))
    api.subscriptions.finish(60)
    test.drain()
    assert (app.seen, test.dead) == (["read kept"], [])

    trace = api.trace("handled")
    assert [each.what for each in trace.timeline].count("erased") == len(trace.messages) == 2
    assert api.content(trace.messages[0]).body.form == "erased"
    assert "write: erased, content erased" in project.postroad("search", "dead").stdout
    assert "content erased" in project.postroad("trace", "handled").stdout
    message, fault = app.bus.watch("dead")
    assert (message.value.body, message.value.headers) == (None, {"postroaderased": True})
    assert fault.value.reason == "erased"


def test_an_edit_takes_its_original_along(app, test, api, project):
    app.bus.send(app.Write("typo", "anm", SECRET, "reject"))
    test.drain()
    api.mending.edit("typo", msgspec.json.encode(app.Write("typo", "ann", SECRET)))
    erase(api)
    assert places_with(project) == []


def test_a_response_that_came_through_a_broker_is_an_effect(app, test, api, project):
    app.bus.send(app.Write("1", "ann", "hello"))
    for id, conversation, text in ("ann's", "1", SECRET), ("another's", "other", "kept"):
        links = {"causation_id": "1", "correlation_id": conversation}
        body = msgspec.json.encode(app.Written("news", text))
        written = {"channel": "people.written", "type": "people.written"}
        app.bus.send(app.Envelope(id=id, source="crm", body=body, **written, **links))
    erase(api)
    assert (places_with(project), test.sent(app.Written)) == ([], [app.Written("news", "kept")])


def test_conditions_narrow_an_erasure_and_a_subscription_can_be_spared(app, test, api):
    app.bus.send(app.Write("ours", "ann", "ours"))
    app.bus.send(app.Write("theirs", "ann", "theirs", company="other"))
    app.bus.send(app.Order("ann", "order", "ordered"))
    test.drain()
    assert api.erasure.preview(Subject(key="ann", tenant="other")).messages == 2
    assert api.erasure.preview(Subject(key="ann", channels=("people.order",))).channels == {"people.order": 1}

    erased = erase(api, Subject(key="ann", spare=("write", "Delivery")))

    assert (erased.messages, erased.effects, erased.states) == (3, 0, {})
    assert len(test.sent(app.Written)) == 2
    assert erase(api).states == {"Delivery": 1}


def test_an_id_that_unrelated_messages_share_needs_its_channel(app, test, api):
    app.bus.send(app.Write("17", "ann", "hers"))
    app.bus.send(app.Order("bob", "order", "his"), id="17")
    with pytest.raises(Refused, match=r"people\.order and people\.write"):
        api.erasure.erase(Subject(id="17"))
    assert erase(api, Subject(id="17", channels=("people.write",))).channels == {"people.write": 1}


@pytest.mark.parametrize("first", ["ann", "bob"])
def test_a_group_goes_on_without_the_erased_part(app, test, api, project, first):
    for number, person in enumerate(sorted(["ann", "bob"], key=lambda each: each != first), 1):
        text = SECRET if person == "ann" else person
        app.bus.send(app.Sign(person, "parks", number, text), headers={"note": text})
    test.drain()

    erase(api)

    assert places_with(project) == []
    test.advance(59)
    assert app.seen == []
    test.advance(1)
    assert app.seen == [(["bob"], [1 if first == "ann" else 2, 3], "bob"), "read bob"]


def test_a_spared_group_keeps_its_timer(app, test, api):
    app.bus.send(app.Sign("ann", "parks", 1, "kept"), tenant="acme")
    test.drain()
    erase(api, Subject(tenant="acme", spare=("petition",)))
    test.advance(60)
    assert app.seen[-1] == "read kept"


def test_a_later_part_does_not_overwrite_one_that_stayed(app, test, api):
    for person in "ann", "bob", "cy", "di":
        app.bus.send(app.Queue(person, "desk", 0, person), to="people.huddle")
        test.drain()
        if person == "bob":
            erase(api)
    assert app.seen == [["bob", "cy", "di"]]


def test_a_split_is_gathered_without_the_erased_part(app, test, api, project):
    api.control.pause("count")
    app.bus.send(app.Roster(["ann", "bob", "cy"]))
    test.drain()
    project.query("delete from postroad.delivery where message = ?", api.search("cy").messages[0].number)
    api.control.resume("count")
    test.drain()
    assert erase(api).states == {"count": 1}
    test.advance(60)
    assert (app.seen, test.dead, test.waiting) == ([(["bob"], [1, 3])], [], [])


@pytest.mark.parametrize("paused", ["count", None])
def test_the_requester_of_an_erased_split_gets_one_fault(app, test, api, project, paused):
    api.control.pause("count")
    app.bus.send(app.Roster(["ann", "bob", "cy"]), id="roster", reply_to="people.faults")
    test.drain()
    if not paused:  # The group is open, and waits for a part.
        project.query("delete from postroad.delivery where message = ?", api.search("cy").messages[0].number)
        api.control.resume("count")
        test.drain()
    api.erasure.erase(Subject(id="roster"))
    [(body,)] = project.query("select body from postroad.message where channel = 'people.faults'")
    assert (msgspec.json.decode(body)["request_id"], app.seen) == ("roster", [])


def test_a_step_that_is_running_cannot_write_erased_state_back(app, test, api, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    app.bus.send(app.Order("ann", "order", SECRET))
    test.drain()
    app.bus.send(app.Pay("order", blocks=True))
    with ThreadPoolExecutor() as threads:
        draining = threads.submit(test.drain)
        eventually(Path("running").exists)
        remaining = api.erasure.erase(ANN, timeout=0).remaining
        Path("go").touch()
        draining.result()
    assert "still running 1 message" in remaining[0]
    assert erase(api).states == {"Delivery": 1}
    assert places_with(project) == []


def test_a_gap_still_times_out_for_the_others(app, test, api):
    app.bus.send_many([app.Queue("ann", "desk", 2, SECRET), app.Queue("bob", "desk", 3, "bob")])
    test.drain()
    erase(api)
    test.advance(60)
    assert (app.seen, test.waiting, api.waiting.openings()) == (["bob"], [], [])


def test_what_a_pattern_made_of_the_data_on_another_cause_goes_too(app, test, api, project):
    for number, person in enumerate(["ann", "bob", "cy"], 1):
        app.bus.send(app.Sign(person, "parks", number, SECRET if person == "ann" else person))
    app.bus.send_many([app.Order("bob", "shipped", "before"), app.Pay("shipped")])
    app.bus.send_many([app.Order("ann", order, SECRET) for order in ("shipped", "stuck")])
    app.bus.send_many([*[app.Pay("shipped")] * 20, app.Pay("shipped", is_last=True)])
    app.bus.send(app.Pay("stuck", is_refused=True))
    app.bus.send_many([app.Apply("ann", "case", SECRET), app.Approve("case")])
    test.drain()

    erase(api)

    assert places_with(project) == []
    assert test.sent(app.Written) == [app.Written("shipped", "before")]
    assert [(each.channel, each.error) for each in test.dead] == [("people.pay", "erased")]


@pytest.mark.parametrize("payments", [0, 20])
def test_an_instance_is_found_after_the_log_has_forgotten_its_messages(app, test, api, project, payments):
    app.bus.send_many([app.Order("ann", "order", SECRET), *[app.Pay("order")] * payments])
    app.bus.send(app.Order("bob", "other", "kept"))
    test.advance(days=30)
    list(app.bus.store.pruning.prune())
    assert project.query("select count(*) from postroad.message") == [(0,)]

    assert erase(api).states == {"Delivery": 1}

    assert places_with(project) == []
    assert project.query("select key from postroad.state where key like 'postroad:' || ?", "%") == []
    app.bus.send_many([app.Order("cy", "order", "anew"), app.Pay("order"), app.Pay("other")])
    test.drain()
    assert sorted(each.text for each in test.sent(app.Written)) == ["anew", "kept"]


def test_whoever_waits_for_an_erased_request_or_workflow_is_told(app, test, api):
    app.bus.send_many([app.Apply("bob", "bob's", "a reference", referee="ann"), app.Approve("bob's")])
    app.bus.send(app.Apply("ann", "ann's", SECRET), id="applied", reply_to="people.faults")
    app.bus.send(app.Ask("ann", SECRET), id="polled", reply_to="people.faults")
    test.drain()

    erase(api)
    erase(api)  # It must not erase the faults.
    test.drain()

    assert set(app.seen) == {"people.unheard was erased", "read decided", "applied erased", "polled erased"}


def test_an_alert_that_was_read_before_the_erasure_is_not_sent(app, test, api, project):
    app.bus.send(app.Write("1", "ann", "first"))
    app.bus.send(app.Write("1", "ann", SECRET))
    alerts = app.bus.store.alerts
    letters = alerts.unannounced(10)
    erase(api)
    alerts.mark_announced(letters, {each.event.ref: _alert(each, (), None) for each in letters})
    assert letters
    assert test.sent(app.DeadLettered) == []


def test_a_running_message_keeps_the_erasure_incomplete_until_it_ends(app, ops, project):
    app.bus.send(app.Write("1", "ann", SECRET, "block"), headers=NOTE)
    project.start()
    eventually((project.folder / "running").exists)

    refused = project.postroad("erase", "--key", "ann", "--yes", "--timeout", 0, check=False)
    assert refused.returncode == 1
    assert "Not complete. Workers are still running 1 message" in refused.stderr
    with ThreadPoolExecutor() as threads:
        erasing = threads.submit(ops.erasure.erase, ANN, 100)
        eventually(lambda: len(ops.actions()) == 2)
        (project.folder / "go").touch()
        erased = erasing.result()

    assert (erased.channels, erased.remaining) == ({"people.write": 1, "people.written": 1}, [])
    assert places_with(project) == []
    assert [each.detail for each in ops.actions()] == [
        "key=ann: 2 messages",
        "key=ann: 0 messages, not complete",
    ]


def test_a_killed_erasure_is_finished_by_the_next_while_workers_go_on(app, ops, project):
    companies = ["acme"] * 19 + ["other"]
    app.bus.send_many(
        app.Write(str(n), f"p{n % 200}", "kept" if n % 20 == 19 else SECRET, company=companies[n % 20])
        for n in range(2000)
    )
    service = project.start().ready()
    command = [sys.executable, "-m", "postroad", "erase", "--tenant", "acme", "--yes"]
    with subprocess.Popen(command, env=os.environ | project.env) as erasing:
        eventually(
            lambda: project.query("select 1 from postroad.message where erased_at is not null limit 1")
        )
        erasing.kill()

    assert ops.erasure.erase(Subject(tenant="acme"), timeout=100).remaining == []

    eventually(lambda: not project.query("select 1 from postroad.delivery limit 1"))
    assert service.stop() == 0
    assert places_with(project) == []
    kept = "select channel, count(*) from postroad.message where erased_at is null group by 1 order by 1"
    assert project.query(kept) == [("people.write", 100), ("people.written", 100)]
    assert project.query("select error from postroad.failure") == []


def test_blobs_go_unless_something_else_needs_them(app, ops, project):
    def kept():
        return {path.read_bytes() for path in (project.folder / "blobs").glob("*/*.copy")}

    contents = [b"passport", b"terms", b"put again", b"held elsewhere"]
    blobs = [app.claims.put(each) for each in contents]
    app.bus.send_many(app.Write(str(n), "ann", "", scan=blob) for n, blob in enumerate(blobs))
    app.bus.send(app.Write("bob", "bob", "", scan=blobs[1]))
    project.query("update postroad.message set accepted_at = accepted_at - 60 where id in ('2', '1')")
    (project.folder / "blobs" / blobs[3].reference[-64:] / "crm.hold").touch()

    erased = ops.erasure.erase(ANN)
    assert erased.blobs == 4
    assert "yet to deal with 4 blobs" in erased.remaining[0]
    project.run_until_idle()

    assert kept() == set(contents[1:])
    assert "yet to deal with 1 blob." in ops.erasure.erase(ANN).remaining[0]
    app.bus.send(app.Write("cy", "cy", "", scan=blobs[2]))
    project.start().ready()
    assert ops.erasure.erase(Subject(key="bob"), timeout=100).remaining == []
    assert ops.erasure.erase(ANN, timeout=100).remaining == []
    assert kept() == set(contents[2:])


def test_an_old_reader_of_sqlite_keeps_the_erasure_incomplete(sqlite_url, new_project):
    project = new_project(sqlite_url)
    app = project.load("tests.operations.apps.people", BLOBS=project.folder)
    app.bus.send(app.Write("1", "ann", SECRET))
    erasure = Operations(app.bus.store).erasure
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as reader:
        reader.executescript("begin; select * from postroad_message")
        assert "write-ahead log" in erasure.erase(ANN, timeout=0).remaining[0]
    assert (erasure.erase(ANN).remaining, places_with(project)) == ([], [])


def test_the_command_shows_the_count_and_asks_first(sqlite_url, new_project):
    project = new_project(sqlite_url)
    app = project.load("tests.operations.apps.people", BLOBS=project.folder)
    app.bus.send(app.Write("1", "ann", SECRET))

    def answer(text):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, text)
        command = [sys.executable, "-m", "postroad", "erase", "--key", "ann"]
        with open(keyboard), open(terminal):
            return subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=150)

    assert project.json("erase", "--key", "ann", "--dry-run")["unfinished"] == {"tap": 1, "write": 1}
    assert "once for each" in project.postroad("erase", "--key=ann", "--key=bob", check=False).stderr
    assert "add --yes" in project.postroad("erase", "--key", "ann", input="y\n", check=False).stderr
    declined = answer(b"n\n")
    assert (declined.returncode, declined.stderr.splitlines()[0]) == (1, "This erases 1 message.")
    assert "message" in places_with(project)
    assert "Erased 1 message." in answer(b"y\n").stdout
    assert places_with(project) == []


def test_a_bad_subject_is_refused_and_not_recorded(api):
    for subject, complaint in [
        (Subject(), "give a key, a tenant or a message's id"),
        (Subject(channels=("people.write",)), "give a key"),
        (Subject(key=""), "the key is empty"),
        (Subject(tenant=7), "must be a str"),
        (Subject(id="a\0b"), "the id"),
        (Subject(key="ann", channels="people.write"), "a tuple of names"),
    ]:
        with pytest.raises(Refused, match=complaint):
            api.erasure.erase(subject)
    with pytest.raises(NotFound, match="no subscription 'nobody'"):
        api.erasure.erase(Subject(key="ann", spare=("nobody",)))
    assert api.actions() == []


def test_steps_are_bounded_by_count_and_by_bytes(app, test, api, project, monkeypatch):
    for name, limit in ("SCAN_SIZE", 7), ("BATCH_SIZE", 3), ("BATCH_BYTES", 1000):
        monkeypatch.setattr(search, name, limit)
    app.bus.send_many(app.Write(str(n), "ann", SECRET * (1 + 60 * (n > 9))) for n in range(20))
    test.drain()
    batches = list(search.Search(Access(app.bus.store, ""), ANN).in_log())
    assert all(len(each) <= 3 and sum(one.size for one in each) <= 1000 for each in batches)
    assert erase(api).messages == sum(map(len, batches)) == 40
    assert places_with(project) == []


@given(st.sets(st.integers(1, 5000) | st.integers(1, 2**62)), st.integers(0, 5000))
def test_a_number_set_holds_just_what_was_added(numbers, other):
    bitmap = search.NumberSet()
    for number in numbers:
        bitmap.add(number)
    assert all(each in bitmap for each in numbers)
    assert (other in bitmap) == (other in numbers)
