from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from postroad import Envelope
from postroad.operations import NO_HANDLER, NotFound, Operations, Refused, Selection
from postroad.operations.dead import letters


def numbers(shop):
    return [order.number for order in shop.placed]


def test_a_retried_letter_goes_before_what_it_blocked(shop, ops):
    shop.bus.send_many([shop.Place("1", "a", "gold"), shop.Place("2", "a"), shop.Place("3", "b")])
    shop.drain()
    letter = ops.dead.show("1")
    assert (letter.subscription, letter.reason, letter.attempts, letter.held) == ("place", "failed", 1, 1)
    assert [each.id for each in letter.followers] == ["2"]
    assert "raise LookupError" in letter.failures[0].traceback

    shop.sold_out.clear()
    assert ops.mending.retry(Selection(ids=("1",))).count == 1
    [standing] = ops.search("1").messages[0].unfinished
    assert (standing.state, standing.attempts, standing.error) == ("ready", 0, None)
    shop.drain()

    assert numbers(shop) == ["3", "1", "2"]
    assert [(each.operator, each.verb, each.detail, each.letters) for each in ops.actions()] == [
        ("ada", "retry", "1", 1)
    ]
    with pytest.raises(NotFound, match="1 is not a dead letter"):
        ops.mending.retry(Selection(ids=("1",)))


def test_a_discard_unblocks_the_key(shop, ops):
    shop.bus.send_many([shop.Place("1", "a", "gold"), shop.Place("2", "a")])
    shop.drain()

    assert ops.mending.discard(Selection(key="a")).count == 1
    shop.drain()

    assert numbers(shop) == ["2"]
    assert list(ops.dead.each()) == []


def test_operators_who_retry_at_once_queue_each_letter_once(shop, ops):
    shop.bus.send_many(shop.Place(str(n), str(n), "gold") for n in range(40))
    shop.drain()
    shop.sold_out.clear()

    with ThreadPoolExecutor(4) as pool:
        counts = list(
            pool.map(lambda name: Operations(ops.store, name).mending.retry(Selection()).count, "abcd")
        )
    shop.drain()

    assert sum(counts) == sum(action.letters for action in ops.actions()) == 40
    assert sorted(numbers(shop), key=int) == [str(n) for n in range(40)]


def test_conflicts_and_expired_letters_are_retried_only_by_name(shop, ops):
    shop.bus.send_many([shop.Place("1", "a", "gold"), shop.Place("1", "a", "tea")])
    shop.bus.send(shop.Place("2", "b"), expires=0)
    shop.drain()
    shop.sold_out.clear()

    with pytest.raises(Refused, match=r"several dead letters.*\(place, failed\).*\(place, conflict\)"):
        ops.mending.retry(Selection(ids=("1",)))
    done = ops.mending.retry(Selection())
    assert (done.count, done.left_out) == (1, {"conflict": 1, "expired": 1})
    assert ops.mending.retry(Selection(reason="expired")).count == 1
    shop.drain()

    assert [(order.number, order.item) for order in shop.placed] == [("1", "gold"), ("2", "tea")]


def test_a_conflict_with_no_handler_is_listed_and_waits_once_retried(shop, ops):
    for body in b"1", b"2":
        shop.bus.send(Envelope(id="x", channel="nowhere", type="t", source="s", body=body))

    assert [(each.subscription, each.reason) for each in ops.dead.each()] == [(NO_HANDLER, "conflict")]
    assert ops.status().subscriptions[-1].dead == 1
    ops.mending.retry(Selection(subscription=NO_HANDLER, reason="conflict"))
    assert ops.status().subscriptions[-1].waiting == 1


def test_letters_are_grouped_by_cause_and_selected_by_group(shop, ops):
    items = ["gold", "silver", "gold", "anvil"]
    shop.bus.send_many(shop.Place(f"o-{n}", f"c{n}", item) for n, item in enumerate(items))
    shop.bus.send_many([shop.Place("later", "c0"), shop.Place("last", "c0")])
    shop.bus.send(Envelope(id="x", channel="orders.place", type="orders.place", source="s", body=b"{}"))
    shop.drain()

    groups = ops.dead.groups()
    assert [(each.subscription, each.reason, each.count, each.held) for each in groups] == [
        ("place", "failed", 3, 2),
        ("place", "invalid", 1, 0),
        ("ship", "failed", 1, 0),
    ]
    assert groups[0].cause == "LookupError at app.py:41 in place (text hidden)"
    for selection, expected in [
        (Selection(group=groups[0].id), ["o-0", "o-1", "o-2"]),
        (Selection(error="MISSING REQUIRED"), ["x"]),
        (Selection(error="silver"), []),
        (Selection(channel="orders.place", reason="invalid"), ["x"]),
        (Selection(subscription="shop/place", key="c2"), ["o-2"]),
        (Selection(ids=(groups[1].example.ref,)), ["x"]),
        (Selection(since=groups[0].last_at.replace(year=2999)), []),
    ]:
        assert [letter.id for letter in ops.dead.each(selection)] == expected


def test_pages_give_each_letter_once_and_a_large_backlog_is_counted_as_at_least(project, ops, monkeypatch):
    app = project.load("tests.operations.apps.three_subscribers")
    app.bus.send_many(
        Envelope(id=str(n // 2), channel="in", type="t", source="s", body=b"%d" % n) for n in range(14)
    )
    refs, after = [], None
    while (page := ops.dead.page(after=after, limit=4)).letters:
        refs += [letter.ref for letter in page.letters]
        if not (after := page.next):
            break
    assert len(refs) == 21
    assert refs == [letter.ref for letter in ops.dead.each()][::-1]

    monkeypatch.setattr(letters, "STUCK_LIMIT", 10)
    monkeypatch.setattr("postroad.operations.reports.counting._MIN_LIMIT", 2)
    assert [(each.count, "count" in each.at_least) for each in ops.dead.groups()] == [
        (7, False),
        (3, True),
        (2, True),
    ]


def test_sensitive_values_are_in_no_result(shop, ops):
    shop.bus.send(shop.Place("1", "a", "gold"))
    broken = b'{"card": "4111-1111", '
    shop.bus.send(Envelope(id="x", channel="orders.place", type="theirs", source="s", body=broken))
    shop.drain()

    letter = ops.dead.show("1")
    results = [
        letter,
        ops.dead.show("x"),
        ops.dead.page(),
        ops.dead.groups(),
        ops.trace("1"),
        ops.search("a"),
    ]
    assert b"4111-1111" not in msgspec.json.encode(results)
    assert msgspec.json.decode(letter.content.body.text) == {
        "number": "1",
        "customer": "a",
        "item": "gold",
        "card": "********",
    }
    assert ops.dead.show("x").content.body.form == "hidden"
