import threading
from contextlib import closing
from dataclasses import make_dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from postroad import Bus, Envelope, Fault, command
from postroad.operations import NotFound, Refused, Selection
from tests.support.database import connect
from tests.support.records import unfinished
from tests.support.stepping import Steps
from tests.support.waiting import eventually

APP = "tests.operations.apps.detoured"


@pytest.fixture
def app(project):
    app = project.load(APP)
    with closing(app.filters):
        yield app


@pytest.fixture
def steps(app):
    with closing(Steps(app.bus, app.filters)) as steps:
        yield steps


def send(app, *items, customer="ada", **options):
    return [app.bus.send(app.Place(customer, 0, item), **options) for item in items]


def items(app):
    return [order.item for order, _ in app.seen]


def routes(project):
    return sorted(map(tuple, project.query("select subscription, topic, role, rekeys from postroad.route")))


def test_only_a_fitting_filter_is_offered_or_accepted(steps, ops):
    assert ops.control.filters_for("place") == ["filters/copy", "filters/screen"]
    assert ops.control.filters_for("load") == ["filters/copy", "filters/weigh"]
    for via, cause in {
        "weigh": "weigh cannot take orders.place, which place gets",
        "convert": "convert passes on orders.receipt, which place cannot take",
        "careless": "give it a to=",
        "bulk": "one message at a time",
        "load": "keeps no state",
        "loud": "another handler takes answers",
        "place": "its own filter",
    }.items():
        with pytest.raises(Refused, match=cause):
            ops.control.add_detour("place", via)
    assert (ops.actions(), ops.control.detours()) == ([], [])

    ops.control.add_detour("place", "copy")
    assert (ops.control.filters_for("place"), ops.control.filters_for("load")) == ([], ["filters/weigh"])
    for refused in (
        lambda: ops.control.add_detour("place", "copy"),
        lambda: ops.subscriptions.unsubscribe("copy"),
    ):
        with pytest.raises(Refused, match="part of a detour"):
            refused()


@pytest.mark.parametrize(
    ("fields", "version", "cause"),
    [
        (["customer", "number", "item"], 2, "version 2 of orders.place"),
        (["customer"], 1, "drop the field item"),
    ],
)
def test_a_filter_with_another_version_of_the_class_is_refused(
    sqlite_url, new_project, fields, version, cause
):
    project = new_project(sqlite_url)
    project.load(APP).bus.register()
    other = command("orders.place", version=version)(
        make_dataclass("Place", [(each, str) for each in fields])
    )
    with closing(Bus("other", store=sqlite_url)) as bus:

        @bus.handler(on="old", to="older")
        def old(order: other) -> other: ...

        bus.register()
    assert cause in project.postroad("detour", "add", "place", "--via", "old", check=False).stderr


@pytest.mark.parametrize(("via", "item"), [("screen", "TEA"), ("copy", "tea")])
def test_a_request_keeps_its_envelope_and_gets_one_reply(app, steps, ops, via, item):
    ops.control.add_detour("place", via)
    expires = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    options = {"headers": {"user": "eve", "try": 2}, "tenant": "acme", "priority": 7, "expires": expires}
    send(app, "tea", id="o-1", correlation_id="visit", reply_to="answers", **options)
    steps.drain()

    [(order, got)] = app.seen
    assert (order.item, app.replies) == (item, [app.Receipt(item)])
    assert got.headers == {"user": "eve", "try": 2, "replyto": "answers"}
    assert (got.id, got.channel, got.source, got.key) == ("o-1", "orders.place", "shop", "ada")
    assert (got.tenant, got.priority, got.expires_at, got.correlation_id) == ("acme", 7, expires, "visit")


def test_each_request_gets_one_reply_or_fault_whatever_the_filter_does(app, steps, ops):
    ops.control.add_detour("place", "screen")
    for item in "fake", "spam", "fraud", "cached", "a+b":
        send(app, item, customer=item, id=item, reply_to="answers")
    steps.drain()

    faults = {each.request_id: each.reason for each in app.replies if isinstance(each, Fault)}
    assert faults == {"fake": "ignored", "spam": "ignored", "fraud": "failed"}
    assert sorted(each.item for each in app.replies if not isinstance(each, Fault)) == ["A", "from the cache"]
    assert items(app) == ["A", "B"]
    assert len({envelope.id for _, envelope in app.seen}) == 2
    [dropped] = [each for each in ops.trace("fake").messages if each.channel == "orders.place"]
    assert dropped.outcome is None
    assert {each.outcome for each in dropped.withdrawn} == {"filtered"}


def test_another_systems_type_name_passes(app, steps, ops):
    ops.control.add_detour("place", "screen")
    body = b'{"customer": "ada", "number": 1}'
    app.bus.send(Envelope(id="1", channel="orders.place", type="com.acme.Order", source="erp", body=body))
    steps.drain()

    assert items(app) == ["TEA"]


def test_order_holds_with_a_message_at_every_stage_when_it_ends(project, app, steps, ops):
    before = routes(project)
    send(app, "before")
    ops.control.add_detour("place", "screen")
    send(app, "passed", "running", "queued")
    assert steps.run("place")
    assert steps.run("screen", size=1)
    running = steps.claim("screen", size=1)
    send(app, "claimed", "undiverted")
    claimed = steps.claim("place", size=2)
    assert [each.detour is not None for each in claimed] == [False, True]

    assert ops.control.remove_detour("place").queued == 2
    send(app, "after")
    steps.run("screen", running)
    steps.run("place", claimed)
    steps.drain()

    assert items(app) == ["before", "PASSED", "running", "queued", "claimed", "undiverted", "after"]
    assert (routes(project), unfinished(project), ops.control.detours()) == (before, [], [])
    assert [(each.verb, each.letters) for each in ops.actions()] == [("end detour", 2), ("detour", 0)]
    with pytest.raises(NotFound, match="has no detour"):
        ops.control.remove_detour("place")


def test_it_ends_though_the_filter_is_paused_and_has_failures(project, app, steps, ops):
    ops.control.add_detour("place", "screen")
    send(app, "fraud", "behind the dead one", customer="eve")
    send(app, "flaky", "behind the retry", customer="bob")
    steps.drain()
    assert ops.status().problems == []
    ops.control.pause("screen")
    send(app, "paused")
    steps.drain()
    status = ops.status()
    assert {each.name: each.detour for each in status.subscriptions if each.detour} == {"place": "screen"}
    assert ["screen is paused" in each for each in status.problems] == [True]

    ended = project.postroad("detour", "remove", "place").stdout
    assert "4 messages came back unfiltered. 1 dead letter came back" in " ".join(ended.split())
    steps.drain()
    assert items(app) == ["flaky", "behind the retry", "paused"]
    ops.mending.retry(Selection(subscription="place"))
    steps.drain()
    assert items(app)[3:] == ["fraud", "behind the dead one"]
    assert (unfinished(project), ops.status().problems) == ([], [])


def test_a_filter_that_is_stopped_or_no_longer_deployed_is_a_problem(app, ops):
    app.filters.register()
    with closing(Steps(app.bus)) as steps:
        ops.control.add_detour("place", "screen")
        send(app, "tea")
        steps.drain()
        assert any("no worker runs screen" in each for each in ops.status().problems)

        with closing(Bus("filters")) as redeployed:

            @redeployed.handler(on="other")
            def other(order: app.Place) -> None: ...

            redeployed.application().start()
        assert any("no longer has screen. `postroad detour remove" in each for each in ops.status().problems)
        ops.control.remove_detour("place")
        steps.drain()
    assert items(app) == ["tea"]


def test_it_survives_a_deploy_and_touches_no_other_subscriber(project, app, steps, ops):
    ops.control.add_detour("load", "weigh")
    app.bus.retention += 1  # so that it registers again
    app.bus.application().start()
    app.bus.send_many(app.Packed(f"c{number}", number) for number in (3, 0, 2, 1))
    steps.drain()

    assert app.loads == [[3, 2, 1]]
    assert sorted(app.packed) == [("ship", number) for number in range(4)]
    assert unfinished(project) == []


def test_a_replay_doubles_nothing_that_is_in_the_detour(app, steps, ops):
    ops.control.add_detour("ship", "copy")
    app.bus.send_many(app.Packed("ada", number) for number in (1, 2))
    steps.run("ship")
    steps.run("copy", size=1)

    def replay():
        ops.subscriptions.replay("ship", datetime(2000, 1, 1, tzinfo=UTC))
        assert ops.subscriptions.finish(60)
        steps.drain()
        return [number for _, number in app.packed]

    assert replay() == [1, 2]
    assert replay() == [1, 2, 1, 2]


def test_a_message_can_be_cancelled_at_each_stage(project, app, steps, ops):
    ops.control.add_detour("place", "screen")
    passed, queued = send(app, "passed", "queued")
    send(app, "running", customer="bob", correlation_id="visit")
    steps.run("place")
    steps.run("screen", size=1)
    assert [app.bus.cancel(id) for id in (passed, queued)] == [1, 1]
    assert steps.claim("screen")
    app.bus.cancel(correlation_id="visit")

    assert ops.control.remove_detour("place").queued == 0
    assert unfinished(project) == []


def test_commands_in_a_detour_follow_their_channel_to_another_handler(project, app, steps, ops):
    ops.control.add_detour("place", "screen")
    send(app, "passed", "queued")
    steps.run("place")
    steps.run("screen", size=1)
    taken = []
    with closing(Bus("shop")) as redeployed:

        @redeployed.handler(name="place", on="orders.other")
        def old(order: app.Place) -> None: ...

        @redeployed.handler
        def new(order: app.Place) -> None:
            taken.append(order.item)

        with closing(Steps(redeployed)) as later:
            assert ops.subscriptions.finish(60)
            later.drain()
    assert (taken, unfinished(project)) == (["PASSED", "queued"], [])


def test_a_send_that_commits_after_the_end_is_not_overtaken(postgres_url, new_project):
    project = new_project(postgres_url)
    app = project.load(APP)
    with closing(app.filters), closing(Steps(app.bus, app.filters)) as steps, connect(postgres_url) as db:
        project.postroad("detour", "add", "place", "--via", "screen")
        send(app, "first", tx=db)
        project.postroad("detour", "remove", "place")
        db.commit()
        send(app, "second")
        steps.drain()
    assert items(app) == ["first", "second"]


def test_order_holds_under_load_while_a_detour_comes_and_goes(project, app, ops):
    columns = "n integer primary key autoincrement, account text, number integer, is_screened integer"
    project.query(f"create table entry ({columns})")
    services = [project.start("--workers", 2), project.start(target="app:filters")]
    for service in services:
        service.ready()
    numbers, done = count(), threading.Event()

    def handled(condition="true"):
        return project.query(f"select count(*) from entry where {condition}")[0][0]

    def keep_sending():
        while not done.wait(0.005):
            batch = [next(numbers) for _ in range(20)]
            app.bus.send_many(app.Post(f"a{number % 7}", number) for number in batch[2:])
            for number in batch[:2]:
                app.bus.send(app.Post(f"p{number % 3}", number), priority=number % 5, tenant=number % 2)
            eventually(lambda: done.is_set() or handled() > batch[0] - 300)  # noqa: B023

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        for round in range(30):
            if round >= 3 and any(each.letters for each in ops.actions()):
                break
            ops.control.add_detour("post", "audit")
            wanted = handled("is_screened = 1") + 40
            eventually(lambda: handled("is_screened = 1") >= wanted)  # noqa: B023
            ops.control.remove_detour("post")
            wanted = handled("is_screened = 0") + 1
            eventually(lambda: handled("is_screened = 0") >= wanted)  # noqa: B023
    finally:
        done.set()
        sender.join()
    eventually(lambda: not unfinished(project))

    by_account = {}
    for account, number in project.query("select account, number from entry order by n"):
        by_account.setdefault(account, []).append(number)
    assert sorted(number for each in by_account.values() for number in each) == list(range(next(numbers)))
    assert by_account == {account: sorted(each) for account, each in by_account.items()}
    assert sum(each.letters for each in ops.actions()) > 0, "no end found a message in the filter"


def test_a_forced_unsubscribe_records_what_it_drops(app, steps, ops):
    id = app.bus.send(app.Packed("ada", 1))
    ops.subscriptions.unsubscribe("ship", force=True)
    assert ops.subscriptions.finish(60)

    assert [each.outcome for each in ops.trace(id).messages[0].withdrawn] == ["cancelled"]
