from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad import DeclarationError, Group, Reject, event
from postroad.operations import Refused, Selection
from tests.subscriptions.messages import Bill, Closed, Opened, Refund, collect, numbers
from tests.support import database


def deployed(new_bus, name, takes, bus="shop", **options):
    made = new_bus(bus)
    return made, collect(made, name, takes, **options)


def names(ops):
    return [each.name for each in ops.status().subscriptions]


def test_a_rename_keeps_the_backlog_whatever_older_code_does(new_bus, drain, ops):
    deployed(new_bus, "old", Opened)[0].send(Opened("a", 1))
    new, seen = deployed(new_bus, "new", Opened, was="old")
    drain(new)
    deployed(new_bus, "old", Opened)[0].send(Opened("a", 2))  # a web process that is a deploy behind
    assert names(ops) == ["new"]

    rolled_back, seen_again = deployed(new_bus, "old", Opened)
    drain(rolled_back)

    assert (numbers(seen), numbers(seen_again), names(ops)) == ([1], [2], ["old"])


@pytest.mark.parametrize("on", [(), "job.*"])
def test_an_event_handler_renamed_without_was_does_not_start_afresh(new_bus, drain, ops, on):
    deployed(new_bus, "old", Opened)[0].send(Opened("a", 1))
    renamed, _ = deployed(new_bus, "new", Opened, on=on)
    renamed.send(Opened("a", 2))  # sending still works

    with pytest.raises(DeclarationError, match=r"was='old'.*postroad unsubscribe shop/old"):
        drain(renamed)

    fixed, seen = deployed(new_bus, "new", Opened, on=on, was="old")
    assert drain(fixed) == []
    assert (numbers(seen), names(ops)) == ([1, 2], ["new"])


def test_was_cannot_name_a_handler_that_remains(new_bus, drain):
    bus, _ = deployed(new_bus, "old", Opened)
    bus.register()
    collect(bus, "new", Opened, was="old")
    with pytest.raises(DeclarationError, match="still has"):
        drain(bus)


def test_a_renamed_command_handler_needs_no_was(new_bus, drain, ops):
    deployed(new_bus, "old", Bill)[0].send(Bill("a", 1))
    new, seen = deployed(new_bus, "new", Bill)
    new.send(Bill("a", 2))
    drain(new)
    assert (numbers(seen), names(ops)) == ([1, 2], ["new"])


@pytest.mark.parametrize("previous_owner_remains", [True, False])
def test_a_command_moves_to_an_existing_handler_with_its_backlog(new_bus, drain, ops, previous_owner_remains):
    before = new_bus()
    collect(before, "refunds", Refund)

    @before.handler
    def previous_owner(message: Bill | Closed) -> None:
        raise Reject("no")

    before.send_many([Bill("dead", 1), Bill("dead", 2), Closed("dead", 9)])
    drain(before)
    before.send_many([Bill("a", 3), Refund("a", 4), Bill("a", 5)])
    before.send(Bill("a", 7), delay=3600)

    after, seen = deployed(new_bus, "refunds", Refund | Bill)
    closed = collect(after, "previous_owner", Closed) if previous_owner_remains else []
    after.send(Bill("a", 6))
    left = {(each.message.n, each.state) for each in drain(after) if each.subscription == "refunds"}
    assert numbers(seen) == [3, 4, 5, 6]
    assert left == {(1, "dead"), (2, "held"), (7, "scheduled")}
    assert numbers(closed) == ([9] if previous_owner_remains else [])

    ops.mending.retry(Selection())
    drain(after)
    assert numbers(seen)[4:] == [1, 2]


def test_a_command_that_its_handler_drops_waits_for_another_service(new_bus, drain):
    deployed(new_bus, "money", Bill | Refund)[0].send_many([Bill("a", 1), Bill("a", 2)])
    with pytest.raises(DeclarationError, match="was='shop/money'"):
        drain(deployed(new_bus, "bills", Bill, bus="billing")[0])

    left = drain(deployed(new_bus, "money", Refund)[0])
    assert [(each.subscription, each.state) for each in left] == [(None, "waiting")] * 2

    billing, seen = deployed(new_bus, "bills", Bill, bus="billing")
    assert drain(billing) == []
    assert numbers(seen) == [1, 2]


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_sender_that_is_a_deploy_behind_brings_no_route_back(new_bus, drain, store_url, has_moved):
    drain(deployed(new_bus, "money", Bill | Refund | Opened)[0])
    current = deployed(new_bus, "money", Refund)[0]
    drain(current)
    drain(deployed(new_bus, "money", Refund, concurrency=2)[0])
    billing, seen = deployed(new_bus, "bills", Bill, bus="billing")
    if has_moved:
        drain(billing)

    deployed(new_bus, "money", Bill | Refund | Opened)[0].send_many([Bill("a", 1), Opened("a")])

    assert database.query(store_url, "select count(*) from postroad.delivery") == [(1,)]
    assert (drain(billing), numbers(seen)) == ([], [1])


def test_a_rolled_back_deploy_has_its_routes_again(new_bus, drain):
    drain(deployed(new_bus, "jobs", Opened | Closed)[0])
    drain(deployed(new_bus, "jobs", Closed)[0])
    rolled_back, seen = deployed(new_bus, "jobs", Opened | Closed)
    drain(rolled_back)
    rolled_back.send(Opened("a", 1))
    assert (drain(rolled_back), numbers(seen)) == ([], [1])


def test_a_sender_that_is_a_deploy_behind_lowers_no_version_or_retention(new_bus, drain, store_url):
    def deploy(version):
        @event("job.versioned", version=version)
        @dataclass
        class Versioned: ...

        bus = new_bus(retention=version * 1000)
        collect(bus, "take", Versioned)
        return bus

    drain(deploy(2))
    deploy(1).register()
    assert database.query(store_url, "select version, retention from postroad.channel, postroad.bus") == [
        (2, 2000)
    ]


def test_an_existing_handler_takes_a_command_from_another_service(new_bus, drain):
    deployed(new_bus, "bills", Bill)[0].send(Bill("a", 1))
    deployed(new_bus, "money", Refund, bus="billing")[0].register()
    billing, seen = deployed(new_bus, "money", Refund | Bill, bus="billing", was="shop/bills")
    assert drain(billing) == []
    assert numbers(seen) == [1]


def test_a_renamed_aggregator_keeps_its_groups_and_timers(new_bus, harness):
    @event("job.part", key="job")
    @dataclass
    class Part:
        job: str

    groups = []

    def deploy(**options):
        bus = new_bus()

        @bus.aggregator(by="job", size=3, timeout=60, **options)
        def gather(group: Group[Part]) -> None:
            groups.append(len(group.messages))

        return bus

    with harness(old := deploy(name="old")) as test:
        old.send(Part("a"))
        test.drain()
    with harness(new := deploy(name="new", was="old")) as test:
        new.send(Part("a"))
        test.advance(120)
        assert (groups, test.waiting, test.dead) == ([2], [], [])


def test_unsubscribing_drops_events_only_by_force_and_commands_never(new_bus, drain, ops):
    old, _ = deployed(new_bus, "gone", Opened | Bill, max_pending=2)
    old.send_many([Opened("a"), Bill("a", 1)])
    drain(new_bus())
    old.send(Opened("a"))  # no longer refused, as nothing would ever make room
    assert "postroad unsubscribe shop/gone" in ops.status().problems[0]

    with pytest.raises(Refused, match="unfinished"):
        ops.subscriptions.unsubscribe("gone")
    ops.subscriptions.unsubscribe("gone", force=True)
    deployed(new_bus, "gone", Opened | Bill)[0].send(Opened("a"))  # older code does not bring it back

    assert [(each.message, each.subscription) for each in drain(new_bus())] == [(Bill("a", 1), None)]
    assert ops.status().problems == []


def test_the_command_line_reports_a_deleted_handler_and_removes_it(sqlite_url, new_project):
    project = new_project(sqlite_url)
    old = project.load("tests.subscriptions.apps.before_rename")
    old.bus.send_many([Opened("a", 1), Closed("a")])
    project.postroad("rename", "old", "new")
    project.load("tests.subscriptions.apps.after_rename")

    log = project.run_until_idle().log
    assert "got 1" in log and "shop/gone is no longer in the code" in log
    assert "postroad unsubscribe shop/gone" in project.postroad("status").stdout
    assert project.json("unsubscribe", "gone", "--force") == {"done": True}
    assert project.json("replay", "new", "--since", "2001-01-01") == {"done": True}
    assert project.query("select name from postroad.subscription") == [("new",)]
    assert project.query("select state from postroad.delivery") == [("ready",)]


def test_a_running_sender_outlives_its_own_subscription(new_bus, ops, store_url):
    sender, _ = deployed(new_bus, "gone", Opened)
    sender.register()
    ops.subscriptions.unsubscribe("gone")
    with closing(database.connect(store_url)) as tx:
        sender.send(Opened("a"), tx=tx)
        tx.commit()
    assert database.query(store_url, "select count(*) from postroad.message") == [(1,)]
