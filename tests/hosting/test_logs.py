"""What logs and error trackers get from real workers."""

import json
import traceback
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import command
from postroad.telemetry.masked_errors import masked_error
from tests.support.markers import notes

CARD = "4111111111111111"


@pytest.fixture
def project(sqlite_url, new_project):
    return new_project(sqlite_url)


def run(project, *options, **env):
    """The application is not imported here, because it would set up this process's logging."""
    project.env |= env
    target = "tests.hosting.apps.logged:bus"
    record = json.dumps({"card": CARD})
    project.postroad("send", target, "logged.charge", "-", input=record)
    log = project.run_until_idle(*options, target=target).log
    return log, project.query("select id from postroad.message")[0][0]


def test_the_text_log_has_each_traceback_and_names_the_message_in_a_handlers_lines(project):
    log, id = run(project)
    assert log.count(f"WARNING charge: {id}: charging\n") == 2
    assert log.count("    Traceback (most recent call last):") == 4
    assert log.count(f"    tests.hosting.apps.logged.Declined: the bank refuses {CARD}") == 2
    assert "executor.py" not in log


def test_json_keeps_extra_and_masks_what_is_sensitive(project):
    log, id = run(project, "--json", SENSITIVE="1")
    entries = [json.loads(line) for line in log.splitlines()]
    own = next(each for each in entries if each["message"] == "charging")
    expected = {
        "subscription": "charge",
        "id": id,
        "extra_id": 7,
        "amount": "1.50",
        "tags": {"card": "********"},
    }
    assert own.items() >= expected.items()
    [dead] = [each for each in entries if each["level"] == "error"]
    assert (dead["id"], dead["attempts"], dead["reason"]) == (id, 2, "failed")
    assert "raise Declined(" in dead["traceback"] and "KeyError" in dead["traceback"]
    assert CARD not in log


@pytest.mark.parametrize("env", [{}, {"SENSITIVE": "1"}])
def test_sentry_gets_the_exception_and_no_sensitive_value(project, env):
    _, id = run(project, LOGGING="sentry", **env)
    [text] = notes(project, "sentry")
    event = json.loads(text)
    cause, error = event["exception"]["values"]
    assert (cause["type"], error["type"], error["module"]) == (
        "KeyError",
        "Declined",
        "tests.hosting.apps.logged",
    )
    frame = error["stacktrace"]["frames"][-1]
    assert frame["function"] == "charge" and "raise Declined(" in frame["context_line"]
    assert event["extra"]["postroad_id"] == id
    assert (CARD in text) == (not env)


def test_the_applications_handlers_and_levels_stay(project):
    log, id = run(project, LOGGING="root", SENSITIVE="1")
    assert log == (project.folder / "mine.log").read_text()
    assert log.count(f"mine {id} charging") == 2 and "Declined: (text hidden)" in log
    assert "is ready" not in log and CARD not in log


def test_json_and_a_level_change_only_what_they_name(project):
    log, _ = run(project, "--json", "--log-level=info", LOGGING="root")
    assert any("is ready" in json.loads(line)["message"] for line in log.splitlines())
    assert (project.folder / "mine.log").read_text().startswith("mine - shop: running")


def test_a_logger_with_its_own_handler_prints_once_and_silences_no_failure(project):
    log, _ = run(project, LOGGING="named")
    assert log.count("charging") == 2 and log.count("is a dead letter") == 1


@given(st.lists(st.sampled_from(["cause", "context", "group", "note", "loop"]), max_size=6))
def test_a_masked_error_shows_no_sensitive_value_however_it_is_chained(links):
    @command("logs.secret", sensitive=["passphrase"])
    @dataclass
    class Secret:
        passphrase: str

    text = repr(Secret(CARD))
    error = first = ValueError(text)
    for link in links:
        inner, error = error, ExceptionGroup(text, [error]) if link == "group" else OSError(2, text)
        if link == "note":
            error.add_note(text)
        setattr(error, "__cause__" if link == "cause" else "__context__", inner)
        if link == "loop":
            first.__context__ = error
    shown = "".join(traceback.format_exception(masked_error(error)))
    assert CARD not in shown and "ValueError" in shown and "passphrase=********" in shown
