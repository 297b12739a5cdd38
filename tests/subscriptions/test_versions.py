import signal
from dataclasses import dataclass

import pytest

from postroad import DeclarationError, Envelope, Group, InvalidMessage, event
from postroad.core.messages.types import message_type
from tests.subscriptions.messages import Closed, Opened, collect
from tests.support.waiting import eventually


def first():
    @event("price.set", key="item", id="id")
    @dataclass
    class Price:
        id: str
        item: str
        amount: int

    return Price


def to_cents(fields):
    return fields | {"cents": fields.pop("amount") * 100}


def third(upcast):
    @event("price.set", key="item", id="id", version=3, upcast=upcast)
    @dataclass
    class Price:
        id: str
        item: str
        cents: int
        currency: str = "EUR"

    return Price


def foreign(id, version, body):
    return Envelope(id=id, channel="price.set", type="price.set", source="erp", version=version, body=body)


def test_stored_messages_are_upcast_step_by_step(new_bus, drain):
    collect(old := new_bus(), "prices", V1 := first())
    old.send(V1("1", "a", 5))
    V3 = third({2: lambda fields: fields | {"currency": "GBP"}, 1: to_cents})
    seen = collect(new := new_bus(), "prices", V3)
    new.send(foreign("x", 2, b'{"id": "2", "item": "a", "cents": 7, "unknown": 1}'))
    new.send(foreign("y", 1, b'{"id": "1", "item": "a", "amount": 5}'))  # a duplicate, by its business id
    new.send(V3("3", "a", 9))

    assert drain(new) == []
    assert seen == [V3("1", "a", 500, "GBP"), V3("2", "a", 7, "GBP"), V3("3", "a", 9)]


def test_without_an_upcaster_an_older_version_is_read_if_it_fits(new_bus, drain):
    seen = collect(bus := new_bus(), "prices", V3 := third({}))
    bus.send(foreign("x", 2, b'{"id": "1", "item": "a", "cents": 7}'))
    bus.send(foreign("y", 1, b'{"id": "2", "item": "b", "amount": 5}'))
    [dead] = drain(bus)
    assert seen == [V3("1", "a", 7)]
    assert dead.reason == "invalid" and "`cents`" in dead.error and "upcast={1: ...}" in dead.error


@pytest.mark.parametrize(
    ("upcaster", "body", "cause"),
    [
        (to_cents, b"{}", "raised KeyError"),
        (lambda fields: None, b"{}", "must return"),
        (lambda fields: {"id": object()}, b"{}", "unsupported"),
        (to_cents, b"[", "Expected `object`"),
        (to_cents, None, "no body"),
    ],
)
def test_a_failing_upcaster_is_named(upcaster, body, cause):
    with pytest.raises(InvalidMessage, match=cause):
        message_type(third({1: upcaster})).decode(body, 1)


@pytest.mark.parametrize("upcast", [{3: to_cents}, {0: to_cents}, {1: "x"}, to_cents])
def test_upcasters_are_checked_at_declaration(upcast):
    with pytest.raises(DeclarationError, match="upcast="):
        third(upcast)


def test_a_newer_version_waits_for_the_deploy_and_holds_its_key(new_bus, harness, drain):
    old_seen = collect(old := new_bus(), "prices", V1 := first())
    # This body would also decode as version 1, and mean something else.
    newer = foreign("x", 3, b'{"id": "1", "item": "a", "amount": 0, "cents": 7}')
    with harness(old) as test:
        old.send_many([newer, V1("2", "a", 5), V1("3", "b", 6)])
        test.advance(days=3)
        assert [(each.state, each.attempts) for each in test.waiting] == [("waiting", 0), ("held", 0)]
        assert "version 3" in test.waiting[0].error
    assert old_seen == [V1("3", "b", 6)]

    seen = collect(new := new_bus(), "prices", V3 := third({1: to_cents}))
    new.send(newer)  # a duplicate
    assert drain(new) == []
    assert seen == [V3("1", "a", 7), V3("2", "a", 500)]


def test_the_parts_that_an_aggregator_keeps_are_upcast_and_never_misread(new_bus, drain):
    groups = []

    def deploy(cls):
        def gather(group):
            groups.append(group.messages)

        gather.__annotations__ = {"group": Group[cls]}
        bus = new_bus()
        bus.aggregator(by="item", size=3, timeout=600)(gather)
        return bus

    V1, V3 = first(), third({1: to_cents})
    for message in (V1("1", "a", 5), V3("2", "a", 7), V1("3", "a", 6)):
        (bus := deploy(type(message))).send(message)
        left = drain(bus)
    assert not groups and "waiting" in [each.state for each in left]

    drain(deploy(V3))
    assert [list(group) for group in groups] == [[V3("1", "a", 500), V3("2", "a", 7), V3("3", "a", 600)]]


def test_a_running_worker_takes_what_an_older_one_sets_aside(sqlite_url, new_project):
    project = new_project(sqlite_url)
    new = project.load("tests.subscriptions.apps.versioned", VERSION=2)
    services = [project.start(env={"VERSION": version}) for version in "12"]
    old_service, new_service = (service.ready() for service in services)

    new_service.signal_all(signal.SIGSTOP)
    new.bus.send(new.Counted(1))
    eventually(lambda: "knows only version 1" in old_service.log)
    old_service.kill()
    new_service.signal_all(signal.SIGCONT)

    eventually((project.folder / "handled").exists)
    eventually(lambda: (project.folder / "handled").read_text() == "by version 2")


def test_a_channel_that_only_other_code_takes_waits_for_that_code_for_a_while(new_bus, harness):
    collect(old := new_bus(), "jobs", Opened)
    seen = collect(new := new_bus(), "jobs", Opened | Closed)
    with harness(old) as test:
        test.drain()
        new.send(Closed("a"))
        test.advance(minutes=16)
        assert [(each.reason, "does not take 'job.closed'" in each.error) for each in test.dead] == [
            ("invalid", True)
        ]
    with harness(old) as test:
        test.drain()
        new.application().start()
        new.send_many([Closed("b"), Opened("b")])
        test.drain()
    with harness(new) as test:
        test.advance(10)
    assert seen == [Closed("b"), Opened("b")]
