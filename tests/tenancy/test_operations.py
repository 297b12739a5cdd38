"""Tenants and priorities in what an operator sees and does."""

import json
from contextlib import closing

import msgspec
import pytest
from starlette.testclient import TestClient

from postroad.console import Console
from postroad.operations import Operations, Selection
from postroad.testing import Harness
from tests.cli.conftest import cli  # noqa: F401
from tests.tenancy.messages import Mail


@pytest.fixture
def app(project):
    app = project.load("tests.tenancy.app")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = harness.drain
        yield app


@pytest.fixture
def ops(app, project):
    with closing(Operations(project.url)) as ops:
        yield ops


@pytest.fixture
def command(request, app):
    return lambda *arguments, **options: request.getfixturevalue("cli")(*arguments, app=app, **options)


@pytest.fixture
def dead(app):
    app.bus.send(Mail("field"), id="m", tenant="<b>[red]", priority=-7)
    app.drain()


@pytest.mark.parametrize(("company", "tenant"), [("field", "<b>[red]"), (None, "<b>[red]"), (8, "8")])
def test_an_edit_keeps_both_unless_it_changes_the_field(app, ops, dead, company, tenant):
    ops.mending.edit("m", json.dumps({"company": company, "number": 1}).encode())
    ops.mending.retry(Selection(ids=["m"]))
    app.drain()
    assert app.seen == [(tenant, -7)]


def test_a_dry_run_sees_both(app, ops, dead):
    [sent] = ops.mending.dry_run(app.bus.application(), "m", b'{"company":"field","number":1}').sent
    assert app.seen == [("<b>[red]", -7)]
    assert (sent.tenant, sent.priority) == ("<b>[red]", 0)


def test_an_export_carries_both_and_a_bad_line_is_reported(ops, dead):
    [line] = ops.transfer.export(Selection(ids=["m"]))
    changes = [{"id": "copy"}, {"id": "x", "priority": 101}, {"id": "y", "tenant": ""}]
    lines = [msgspec.json.encode(msgspec.structs.replace(line, origin=None, **each)) for each in changes]
    [priority, tenant] = ops.transfer.import_lines(lines).problems
    assert "priority" in priority and "tenant" in tenant
    assert ops.transfer.import_lines(lines[:1]).added == 1
    message = ops.dead.show("copy").message
    assert (message.tenant, message.priority) == ("<b>[red]", -7)


@pytest.mark.parametrize("arguments", [["trace"], ["search"], ["dead", "show"]])
def test_commands_show_both_only_when_set(app, command, dead, arguments):
    shown = command(*arguments, "m").out
    assert all(part in shown for part in ("tenant", "<b>[red]", "priority", "-7"))
    app.bus.send(Mail(None), id="plain", priority=0)
    app.drain()
    shown = command(*arguments, "plain").out
    assert "plain" in shown and "tenant" not in shown and "priority" not in shown


def test_the_console_shows_both_as_text(app, dead):
    with closing(Console(app.bus, token="t" * 32, hosts=["testserver"])) as console:
        client = TestClient(console, headers={"authorization": f"Bearer {'t' * 32}"})
        for path in "/trace?id=m", "/search?q=m", "/dead/letter?ref=m":
            page = client.get(path).text
            assert "&lt;b&gt;[red]" in page and "<b>[red]" not in page and "riority" in page


EVENT = {"specversion": "1.0", "id": "1", "source": "x", "type": "tenancy.mail"}
RECORD = {"company": "field", "number": 1}
STATED = EVENT | {"postroadtenant": "stated", "postroadpriority": 0, "data": RECORD}


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        (RECORD, [], [("field", 10)]),
        (STATED, [], [("stated", 0)]),
        (STATED, ["--tenant", "option", "--priority", "-50"], [("option", -50)]),
        (RECORD, ["--priority", "101"], []),
        (RECORD, ["--tenant", ""], []),
    ],
)
def test_the_send_command_takes_both(app, command, record, options, expected):
    done = command(
        "send",
        "app:bus",
        "tenancy.mail",
        "-",
        "--format",
        "json",
        *options,
        input=json.dumps(record).encode(),
    )
    app.drain()
    assert (done.code, app.seen) == (0 if expected else 1, expected)
