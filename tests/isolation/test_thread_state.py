"""What libraries keep outside a run's context: thread-local values, and sessions of the handler's own."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy import event as alchemy_event
from sqlalchemy.orm import Session, sessionmaker

from postroad import Bus, Reject, command, event
from postroad.testing import Harness
from postroad.worker import thread_locals
from tests.support.waiting import eventually


@command("thread-state.visit")
@dataclass
class Visit:
    tenant: str


@event("thread-state.saved")
@dataclass
class Saved:
    when: str


class Request(threading.local):
    def __init__(self):
        self.language = "en"


@pytest.fixture
def current(monkeypatch):
    """As if the application had just been imported. What exists at collection is frozen, and so not found."""
    monkeypatch.setattr(thread_locals, "_modules_searched", 0)
    return threading.local()


def visiting_bus(store, seen, current):
    bus, request = Bus("shop", store), Request()

    @bus.handler(concurrency=1)
    def visit(message: Visit):
        seen.append((getattr(current, "tenant", None), request.language))
        current.tenant = request.language = message.tenant

    return bus


def test_a_thread_local_value_ends_with_its_run_in_a_worker(sqlite_url, current):
    seen = []
    bus = visiting_bus(sqlite_url, seen, current)
    bus.send_many(Visit(str(number)) for number in range(20))
    with bus.running(until_idle=True):
        pass
    bus.close()
    assert seen == [(None, "en")] * 20


def test_a_thread_local_value_ends_with_its_run_in_a_harness(current):
    seen = []
    bus = visiting_bus(None, seen, current)
    with Harness(bus) as test:
        bus.send_many([Visit("a"), Visit("b")])
        test.drain()
    assert (seen, vars(current)) == ([(None, "en")] * 2, {})


def test_a_claim_that_begins_during_the_search_for_locals_has_them_too(current, monkeypatch):
    search, found = gc.get_referrers, []

    def interrupted(*classes):
        monkeypatch.setattr(gc, "get_referrers", search)
        with ThreadPoolExecutor() as other:
            found.append(other.submit(thread_locals.find).result())
        return search(*classes)

    monkeypatch.setattr(thread_locals, "_known", [])
    monkeypatch.setattr(gc, "get_referrers", interrupted)
    assert thread_locals.find()
    assert found == [True]


def test_a_value_does_not_stay_in_a_local_that_its_run_has_imported(sqlite_url, monkeypatch):
    bus, seen, module = Bus("shop", sqlite_url), [], ModuleType("imported_late")

    @bus.handler(concurrency=1)
    def visit(message: Visit):
        if module.__name__ not in sys.modules:
            module.current = threading.local()
            monkeypatch.setitem(sys.modules, module.__name__, module)
        seen.append(getattr(module.current, "tenant", None))
        module.current.tenant = message.tenant

    with bus.running():
        for count, tenant in enumerate("abcd", 1):
            bus.send(Visit(tenant))
            eventually(lambda count=count: len(seen) == count)
    bus.close()
    assert seen == [None] * 4


def test_an_after_commit_hook_still_has_its_runs_thread_local_values(current):
    bus, seen = Bus("shop"), []

    @bus.handler
    def visit(message: Visit, db: Session):
        current.tenant = message.tenant
        alchemy_event.listen(db, "after_commit", lambda _: seen.append(current.tenant))

    with Harness(bus) as test:
        bus.send_many([Visit("a"), Visit("b")])
        test.drain()
    assert seen == ["a", "b"]


@pytest.mark.parametrize(("commits", "expected"), [(True, [Saved("after commit")]), (False, [])])
def test_a_send_after_the_commit_of_a_handlers_own_session_outlasts_its_failure(commits, expected):
    bus, sessions = Bus("shop"), sessionmaker(engine := create_engine("sqlite://"))
    alchemy_event.listen(sessions, "after_commit", lambda _: bus.send(Saved("after commit")))

    @bus.handler
    def visit(message: Visit):
        with sessions() as session:
            with session.begin_nested():
                session.execute(text("select 1"))
            if commits:
                session.commit()
        bus.send(Saved("in the handler"))
        raise Reject("no")

    with Harness(bus) as test:
        bus.send(Visit("a"))
        test.drain()
        assert test.sent(Saved) == expected
    engine.dispose()
