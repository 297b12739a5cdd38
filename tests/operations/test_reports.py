from datetime import UTC, datetime

import pytest

from postroad.operations import NoStore, NotFound, Operations, Selection
from postroad.operations.reports import messages
from postroad.stores.admin.queues import QueueReader
from postroad.testing import Harness
from tests.support.shop import SHOP
from tests.support.waiting import eventually


def test_a_trace_has_the_causes_effects_failures_and_actions(shop, ops):
    shop.bus.send_many([shop.Place("1", "a", "anvil"), shop.Place("2", "b")])
    shop.drain()
    [letter] = ops.dead.each()
    ops.mending.retry(Selection())
    shop.drain()

    for id in "1", letter.id:
        trace = ops.trace(id)
        assert [(each.id, each.sender) for each in trace.messages] == [("1", None), (letter.id, "place")]
        assert sorted(each.what for each in trace.timeline) == [
            "accepted",
            "accepted",
            "action",
            "died",
            "failed",
            "failed",
        ]
    for unknown in "3", "\0", "\udc80":
        with pytest.raises(NotFound):
            ops.trace(unknown)


def test_search_finds_by_id_key_and_correlation_id_and_goes_on_to_older(shop, ops, monkeypatch):
    shop.bus.send(shop.Place("1", "ann"), correlation_id="basket")
    shop.bus.send_many(shop.Place(f"n{n}", "bob") for n in range(10))
    shop.drain()

    for text in "ann", "basket":
        assert [each.channel for each in ops.search(text).messages] == ["orders.placed", "orders.place"]
    assert [each.channel for each in ops.search("n3").messages] == ["orders.placed", "orders.place"]

    monkeypatch.setattr(messages, "SEARCH_WINDOW", 4)
    found, older = [], None
    while True:
        stretch = ops.search("bob", older, limit=3)
        found += [each.number for each in stretch.messages]
        if (older := stretch.older) is None:
            break
    assert len(found) == len(set(found)) == 20


def test_the_overview_shows_the_flow_its_rates_and_its_lag(shop):
    ops = Operations(shop.bus.store)  # on the harness's clock, which may be in the next minute already
    shop.bus.send_many([shop.Place("1", "a"), shop.Place("2", "b"), shop.Place("3", "c", "gold")])
    shop.drain()

    place, ship = ops.overview.flow().nodes
    assert (place.takes, place.sends, ship.takes) == (["orders.place"], ["orders.placed"], ["orders.placed"])
    assert place.handled_per_second == pytest.approx(2 * place.failed_per_second) != 0
    assert [(each.subscription, each.handled, each.dead) for each in ops.overview.totals()] == [
        ("place", 2, 1),
        ("ship", 2, 0),
    ]
    assert [(each.bus, each.is_alive) for each in ops.overview.workers()] == [("shop", True)]

    shop.bus.send(shop.Place("4", "d"))
    with ops.store.database.writing() as sql:
        sql("update postroad.message set accepted_at = accepted_at - 100 where id = '4'")
    ops.store.lag.sample()
    shop.drain()
    series = ops.overview.series(5, "place")
    assert len(series) == 5
    assert max(point.lag_seconds for point in series) > 98
    assert sum(point.handled for point in series) >= 1


def test_waiting_messages_are_counted_by_what_they_await(shop, ops):
    shop.bus.send_many(shop.Place(str(n), str(n), "new") for n in range(3))
    shop.drain()

    [awaited] = ops.waiting.messages().awaited
    assert (awaited.subscription, awaited.count, awaited.awaits, awaited.first.id) == (
        "place",
        3,
        "items.listed new",
        "0",
    )


def test_open_groups_and_gaps_show_with_what_they_lack(project, ops):
    app = project.load("tests.operations.apps.order_lines")
    with Harness(app.bus, store=project.url) as harness:
        app.bus.send_many([app.Line("a", 2), app.Line("b", 3)])
        harness.drain()

        assert [
            (each.name, [(kind.label, kind.count) for kind in each.open])
            for each in ops.status().subscriptions
        ] == [
            ("amend", [("gap", 2)]),
            ("confirm", [("group", 2)]),
        ]
        assert len(ops.waiting.openings()) == 4
        assert [each.label for each in ops.waiting.openings("amend")] == ["gap", "gap"]
        assert {each.label: each.details["missing"] for each in ops.waiting.openings(key="a")} == {
            "gap": [1],
            "group": [1, 3],
        }


def test_no_report_makes_a_store(ops):
    for report in (
        ops.status,
        ops.overview.workers,
        ops.dead.groups,
        ops.dead.page,
        ops.waiting.messages,
        ops.actions,
    ):
        with pytest.raises(NoStore):
            report()
    assert not ops.store.exists()


def test_finishing_backlog_jobs_makes_no_store(ops):
    with pytest.raises(NoStore):
        ops.subscriptions.finish(1)


def test_a_message_that_expires_at_the_end_of_time_is_reported(shop, ops):
    shop.bus.send(shop.Place("1", "a", "gold"), expires=datetime.max.replace(tzinfo=UTC))
    shop.drain()

    messages = [*ops.search("1").messages, *ops.trace("1").messages, ops.dead.show("1").message]
    assert [message.expires_at.year for message in messages] == [9999] * 3


def test_a_snapshot_has_one_time(project, ops):
    shop = project.load(SHOP)
    shop.bus.send(shop.Place("1", "a", "anvil"))
    with ops.store.admin.reader() as reader:
        taken_at = reader.now()
        eventually(lambda: ops.store.relays.now() > taken_at)
        assert reader.now() == taken_at


def test_status_counts_a_message_once_even_if_it_moves_meanwhile(shop, ops, monkeypatch):
    shop.bus.send(shop.Place("1", "a", "anvil"))
    count = QueueReader.count

    def count_and_let_it_die(queues, subscription, state, limit):
        if (found := count(queues, subscription, state, limit)) and state == "ready":
            shop.drain()
        return found

    monkeypatch.setattr(QueueReader, "count", count_and_let_it_die)
    before, after = ops.status().subscriptions, ops.status().subscriptions
    assert (sum(each.ready for each in before), sum(each.dead for each in before)) == (1, 0)
    assert (sum(each.ready for each in after), sum(each.dead for each in after)) == (0, 1)
