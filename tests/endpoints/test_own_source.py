import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from postroad import Bus, DeclarationError, Envelope, InvalidMessage, Overloaded, StoreUnavailable, event
from postroad.endpoints import Intake, WorkerStopping
from postroad.testing import Harness
from postroad.worker.sources import run_source, unique_names
from tests.support.waiting import eventually


@event("own.reading")
@dataclass
class Reading:
    value: int


def intake_of(bus):
    return Intake(bus.application(), 1, "meter", threading.Event(), lambda: None)


def envelope(id, **fields):
    return Envelope(
        id=id, channel="own.reading", type="own.reading", source="/m", body=b'{"value":2}', **fields
    )


def recording(**options):
    bus, seen = Bus("meters"), []

    @bus.handler(on="own.reading", **options)
    def see(received: Envelope) -> None:
        seen.append(received)

    return bus, seen


def test_messages_and_envelopes_are_stored_once():
    bus, seen = recording()
    with Harness(bus) as test:
        intake = intake_of(bus)
        for _ in range(2):
            assert intake.send(Reading(1), id="a") == "a"
            assert intake.send_many([envelope("b"), envelope("c")]) == ["b", "c"]
        assert intake.send_many([]) == []
        test.drain()
    assert sorted((each.id, each.source) for each in seen) == [("a", "meters"), ("b", "/m"), ("c", "/m")]


@pytest.mark.parametrize(("second", "options"), [(Reading("2"), {}), ({}, {}), (Reading(2), {"id": "a"})])
def test_an_invalid_batch_stores_nothing(second, options):
    bus, _ = recording()
    with Harness(bus) as test:
        with pytest.raises(InvalidMessage):
            intake_of(bus).send_many([Reading(1), second], **options)
        assert test.sent(Reading) == []


def test_given_headers_override_hooks_and_hooks_override_the_envelope():
    bus, seen = recording()
    bus.on_send(lambda _: {"tenant": "hook", "site": "hook"})
    with Harness(bus) as test:
        foreign = envelope("a", headers={"tenant": "foreign", "site": "foreign", "unit": "foreign"})
        intake_of(bus).send(foreign, headers={"site": "given"})
        test.drain()
    assert [dict(each.headers) for each in seen] == [{"tenant": "hook", "site": "given", "unit": "foreign"}]


def test_a_send_waits_for_room_until_the_worker_stops():
    bus, _ = recording(max_pending=2)
    with Harness(bus) as test, ThreadPoolExecutor() as pool:
        intake, overloads = intake_of(bus), []

        def accept(messages, real=intake.accept):
            try:
                return real(messages)
            except Overloaded as error:
                overloads.append(error)
                raise

        intake.accept = accept
        intake.send_many([Reading(1), Reading(2)])
        waiting = pool.submit(intake.send, Reading(3))
        eventually(lambda: overloads)
        intake.stop.set()
        assert isinstance(waiting.exception(), WorkerStopping)
        assert test.sent(Reading) == [Reading(1), Reading(2)]


def test_a_commit_whose_answer_was_lost_is_not_stored_twice():
    bus, _ = recording()
    with Harness(bus) as test:
        intake, problems = intake_of(bus), []

        def accept(messages, real=intake.accept):
            problems.extend(test.execute("select problem from postroad_health"))
            real(messages)
            if len(problems) == 1:
                raise StoreUnavailable("no answer")

        intake.accept = accept
        intake.set_problem("one meter is offline")
        intake.send(Reading(1))
        assert test.sent(Reading) == [Reading(1)]
        assert problems == [("one meter is offline",), ("StoreUnavailable: no answer",)]
        assert test.execute("select problem from postroad_health") == [("one meter is offline",)]


def add_tickets(project, numbers):
    for number in numbers:
        (project.folder / f"{number}.ticket").touch()


def test_each_message_is_handled_once_through_an_exception_and_a_restart(project):
    project.load("tests.endpoints.apps.own_source")
    project.query("create table seen (number integer)")
    add_tickets(project, range(8))
    assert "the helpdesk hung up" in project.run_until_idle("--workers", 2).log
    add_tickets(project, range(6, 10))
    project.run_until_idle("--workers", 1)
    assert project.query("select number from seen order by number") == [(n,) for n in range(10)]
    assert not list(project.folder.glob("*.ticket"))


def test_a_refusal_fails_until_idle(sqlite_url, new_project):
    project = new_project(sqlite_url)
    project.load("tests.endpoints.apps.own_source", REFUSAL="the password is wrong")
    service = project.start("--until-idle", "--workers", 1)
    assert service.wait() == 1 and "the password is wrong" in service.log


def test_a_source_that_always_fails_ends_no_worker_and_fails_until_idle(sqlite_url, new_project):
    project = new_project(sqlite_url)
    project.load("tests.endpoints.apps.own_source", ALWAYS_FAILS="yes")
    service = project.start("--until-idle", "--workers", 1)
    assert service.wait() == 1 and "the source tickets keeps failing: KeyError" in service.log
    assert service.log.count("is ready") == 1


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_source_that_returns_is_idle_unless_it_was_stopped(is_stopped):
    class Meter:
        name = "meter"

        def serve(self, intake):
            if is_stopped:
                intake.stop.set()

    bus, _ = recording()
    with Harness(bus):
        intake = intake_of(bus)
        run_source(Meter(), intake)
    assert intake.is_idle is not is_stopped


def test_what_is_not_a_source_is_refused():
    class Async:
        name = "feed"

        async def serve(self, intake): ...

    class Generator(Async):
        def serve(self, intake):
            yield Reading(1)

    for wrong in Async(), Generator(), Async, print:
        with pytest.raises(DeclarationError, match="is not a source"):
            Bus("meters").add_source(wrong)


def test_sources_of_one_name_report_apart():
    assert list(unique_names([SimpleNamespace(name=name) for name in "aba"])) == ["a", "b", "a (2)"]
