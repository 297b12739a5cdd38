"""Seeing what is stuck, and freeing it."""

from contextlib import suppress
from datetime import timedelta

import pytest

from postroad import Fault
from postroad.operations import NotFound, Operations, Refused, Selection
from postroad.testing import Harness
from tests.support.waiting import eventually

STUCK = "tests.operations.apps.stuck"
NORTH = {"headers": {"region": "north"}}


@pytest.fixture
def app(project):
    app = project.load(STUCK)
    with Harness(app.bus, store=project.url, raise_errors=False) as app.test:

        def send(*messages, **options):
            ids = [app.bus.send(each, **options) for each in messages]
            app.test.drain()
            return ids

        app.send = send
        yield app


@pytest.fixture
def ops(app):
    """Through the bus's own store, which has the harness's clock."""
    return Operations(app.bus.store, "ada")


def opening(ops, key):
    [found] = ops.waiting.openings(key=key)
    return found


def in_an_hour(app):
    return pytest.approx((app.test.now + timedelta(hours=1)).timestamp(), abs=1)


def actions(ops):
    return [(each.operator, each.verb, each.letters) for each in reversed(ops.actions())]


def test_a_waiting_message_looks_again_and_keeps_its_deadline_and_its_place(app, ops):
    app.send(app.Place("1", "ada", "tea"), app.Place("2", "ada", "tea"))
    [before] = ops.waiting.find("1")
    assert (before.awaits, before.until.timestamp()) == ("items.listed tea", in_an_hour(app))

    app.test.advance(5)
    ops.stuck.run_now("1")
    with pytest.raises(Refused, match="due already"):
        ops.stuck.run_now("1")
    with pytest.raises(Refused, match="queued"):
        ops.stuck.run_now("2")
    app.test.drain()
    assert ops.waiting.find("1")[0].until == before.until

    app.stock("tea")
    ops.stuck.run_now(before.ref)
    app.test.drain()
    assert app.done() == ["placed 1", "placed 2"]
    with pytest.raises(NotFound, match="nothing was changed"):
        ops.stuck.run_now(before.ref)
    assert actions(ops) == [("ada", "run now", 1)] * 2


def test_a_retry_and_a_delayed_message_run_now(app, ops):
    app.send(app.Place("1", "ada", "flaky"))
    app.send(app.Place("2", "bob", "flaky"), delay=86400)
    [part] = app.send(app.Packed("o", 1), delay=86400)
    app.stock("flaky")

    for id in "1", "2", part:
        ops.stuck.run_now(id)
        app.test.drain()

    assert app.done() == ["placed 1", "placed 2"]
    assert opening(ops, "o").until.timestamp() == in_an_hour(app)


def test_giving_up_makes_a_dead_letter_that_keeps_its_place_and_tells_the_requester(app, ops):
    app.stock("jam")
    app.send(app.Place("1", "ada", "tea"), reply_to="replies")
    app.send(app.Place("2", "ada", "jam"))

    with pytest.raises(Refused, match=r"now waits for items\.listed tea"):
        ops.stuck.give_up("1", "items.listed milk")
    ops.stuck.give_up("1", "items.listed tea")
    with pytest.raises(Refused, match="is a dead letter"):
        ops.stuck.give_up("1")
    app.test.drain()

    [letter] = app.test.dead
    assert (letter.reason, letter.error) == ("unmet", "an operator gave up waiting for items.listed tea")
    assert [(each.request_id, each.reason) for each in app.test.sent(Fault)] == [("1", "unmet")]
    assert app.done() == []
    app.stock("tea")
    ops.mending.retry(Selection(ids=("1",)))
    app.test.drain()
    assert app.done() == ["placed 1", "placed 2"]


def test_a_command_without_a_handler_can_be_found_given_up_and_retried(app, ops):
    [id] = app.send(app.Unwanted("x"))
    assert [(each.awaits, each.until) for each in ops.waiting.find("x")] == [("a handler", None)]
    with pytest.raises(Refused, match="no handler takes nobody"):
        ops.stuck.run_now(id)

    ops.stuck.give_up(id)
    assert [each.reason for each in app.test.dead] == ["unmet"]
    ops.mending.retry(Selection(ids=(id,)))
    assert [each.first.id for each in ops.waiting.find("x")] == [id]


def test_cancelling_frees_the_key_and_spares_a_replacement(app, ops):
    app.stock("jam")
    app.send(app.Place("1", "ada", "tea"), reply_to="replies")
    app.send(app.Place("2", "ada", "jam"), app.Place("3", "bob", "tea"))
    [replaced] = ops.waiting.find("3")
    app.send(app.Place("3", "bob", "milk"), replace=True)

    ops.stuck.cancel("1")
    with pytest.raises(NotFound):
        ops.stuck.cancel(replaced.ref)
    app.test.drain()

    assert app.done() == ["placed 2"]
    assert [each.outcome for each in ops.search("1").messages[-1].withdrawn] == ["cancelled"]
    assert [each.reason for each in app.test.sent(Fault)] == ["cancelled"]
    assert [each.awaits for each in ops.waiting.find("3")] == ["items.listed milk"]


def test_every_waiting_thing_is_on_some_page_and_is_found(app, ops):
    app.bus.send_many(app.Place(f"o{n}", f"c{n}", f"i{n % 9}") for n in range(25))
    app.bus.send_many(each for n in range(7) for each in (app.Packed(f"p{n}", 1), app.Posted(n, 2)))
    app.test.drain()

    def listed(read, field, **filters):
        rows, after = [], ""
        while after is not None:
            page = read(after=after, limit=2, **filters)
            rows, after = rows + getattr(page, field), page.next
        return rows

    assert len({each.ref for each in listed(ops.waiting.page, "awaited")}) == 32
    assert len({each.ref for each in listed(ops.waiting.openings_page, "openings")}) == 14
    assert len(listed(ops.waiting.openings_page, "openings", subscription="book")) == 7
    for text, ids in ("o3", ["o3"]), ("c3", ["o3"]), ("i3", ["o3", "o12", "o21"]):
        assert [each.first.id for each in ops.waiting.find(text)] == ids
    same = listed(ops.waiting.page, "awaited", wait=ops.waiting.find("o3")[0].wait)
    assert [each.first.id for each in same] == ["o3", "o12", "o21"]
    with pytest.raises(Refused, match="begin with the first page"):
        ops.waiting.page(after="nonsense")


def test_a_group_closes_with_what_it_has(app, ops):
    app.send(app.Packed("o", 2))
    shown = opening(ops, "o")
    assert (shown.awaits, shown.until.timestamp()) == ("parts 1, 3", in_an_hour(app))
    app.bus.send(app.Packed("o", 1))
    app.test.drain()

    ops.stuck.close_group(shown.ref)
    with pytest.raises(Refused, match="due already"):
        ops.stuck.close_group(shown.ref)
    app.test.advance(7200)

    assert (app.done(), app.test.dead, actions(ops)) == (["loaded o [1, 2]"], [], [("ada", "close", 1)])
    with pytest.raises(NotFound):
        ops.stuck.close_group(shown.ref)


def test_a_gap_says_what_is_missing_and_is_skipped_once(app, ops):
    app.send(app.Posted(7, 2), app.Posted(7, 3), app.Posted(7, 6))
    shown, first = opening(ops, "7"), ops.waiting.find("7")[0]
    assert shown.awaits == "the next message: numbers 1, 4, 5 are missing"
    assert (first.awaits, first.until.timestamp()) == ("its turn: number 1 is missing", in_an_hour(app))

    [standing] = ops.search(first.first.id).messages[-1].unfinished
    assert (standing.awaits, standing.wait_until) == (first.awaits, first.until)

    assert "without number 1." in ops.stuck.skip_gap(shown.ref)
    with pytest.raises(Refused, match="queued already"):
        ops.stuck.skip_gap(shown.ref)
    app.test.drain()
    with pytest.raises(NotFound, match="no longer the one that was shown"):
        ops.stuck.skip_gap(shown.ref)
    app.send(app.Posted(7, 1))

    assert app.done() == ["booked 7 2", "booked 7 3"]
    assert [each.reason for each in app.test.dead] == ["late"]


@pytest.mark.parametrize(("arrives", "booked"), [(1, [1]), (2, [2, 3])])
def test_a_number_that_comes_ahead_of_the_skip_is_not_lost(app, ops, arrives, booked):
    app.send(app.Posted(7, 3))
    app.bus.send(app.Posted(7, arrives))
    ops.stuck.skip_gap("7")
    app.test.drain()

    assert (app.done(), app.test.dead) == ([f"booked 7 {n}" for n in booked], [])


def test_skipping_an_overdue_gap_ends_its_dead_letter_and_passes_a_cancelled_number(app, ops):
    second, _ = app.send(app.Posted(7, 2), app.Posted(7, 3))
    app.test.advance(3601)
    assert (len(app.test.dead), opening(ops, "7").until) == (1, None)
    ops.stuck.cancel(second)

    for _ in range(2):
        ops.stuck.skip_gap("7")
        app.test.drain()

    assert (app.done(), app.test.dead, ops.waiting.openings()) == (["booked 7 3"], [], [])


def test_a_process_says_what_it_awaits_and_only_the_shown_timer_fires(app, ops):
    app.send(app.Paid("early"), app.Open("o"))
    shown = opening(ops, "o")
    assert (shown.awaits, shown.until.timestamp()) == (
        "sales.paid or a reply to stock.reserve",
        in_an_hour(app),
    )
    assert [each.awaits for each in ops.waiting.find("early")] == ["the message that starts early"]

    ops.stuck.fire_timer(shown.ref, shown.timer_ids["remind"])
    app.test.drain()
    with pytest.raises(NotFound, match="that timer is not set"):
        ops.stuck.fire_timer(shown.ref, shown.timer_ids["remind"])
    with pytest.raises(Refused, match="steers a pattern"):
        ops.stuck.cancel(opening(ops, "o").timer_ids["remind"])

    assert app.done() == ["reminded o"]


@pytest.mark.parametrize("force", [False, True])
def test_an_aborted_process_compensates_once_and_withdraws_its_request_and_timer(app, ops, force):
    [id] = app.send(app.Open("o"), **NORTH)
    app.send(app.Open("other"), correlation_id=id)
    shown = opening(ops, "o")

    ops.stuck.abort(shown.ref, force)
    with pytest.raises((Refused, NotFound), match="nothing was changed"):
        ops.stuck.abort(shown.ref, force)
    app.test.advance(3601)

    assert app.done() == ["released o north", "reminded other"]
    assert [each.first.key for each in ops.waiting.page().awaited] == ["other"]
    assert "stock.release" in [each.channel for each in ops.trace(id).messages]
    assert (app.test.dead, len(ops.actions())) == ([], 1)


@pytest.mark.parametrize("force", [False, True])
def test_an_abort_never_reaches_a_later_instance_of_the_key(app, ops, force):
    app.send(app.Open("o"), app.Plan("t"))
    shown = [opening(ops, "o"), opening(ops, "t")]
    ops.stuck.fire_timer("t")
    app.test.drain()
    app.send(app.Plan("t"))
    app.bus.send_many([app.Paid("o"), app.Open("o")])
    if not force:
        ops.stuck.abort(shown[0].ref)
    app.test.drain()

    for each in shown:
        with pytest.raises(NotFound, match="no longer the one that was shown"):
            ops.stuck.abort(each.ref, force)
    assert app.done() == ["released t unapproved None", "paid o"]
    assert len(ops.waiting.openings()) == 2


@pytest.mark.parametrize(("force", "compensation"), [(False, ["released t north"]), (True, [])])
def test_an_aborted_workflow_answers_its_requester_and_loses_no_message(app, ops, force, compensation):
    [id] = app.send(app.Plan("t"), reply_to="replies", **NORTH)
    assert opening(ops, "t").awaits == "trips.approved"
    app.send(app.Approved("t"), app.Rated("t"))
    assert opening(ops, "t").awaits == "a reply to stock.reserve"

    ops.stuck.abort("t", force)
    app.test.drain()

    assert app.done() == ["released t early north", *compensation]
    assert [(each.request_id, each.reason) for each in app.test.sent(Fault)] == [(id, "cancelled")]
    assert [(each.reason, each.message) for each in app.test.dead] == [("late", app.Rated("t"))]
    assert ops.waiting.openings() == ops.waiting.find("t")[1:] == []


def test_a_workflow_whose_code_has_changed_is_aborted_by_force(app, ops, monkeypatch):
    app.send(app.Plan("t"))
    monkeypatch.setattr(app, "Approved", app.Rated)
    ops.stuck.fire_timer("t")
    app.test.drain()
    assert len(app.test.dead) == 1

    with pytest.raises(Refused, match="or abort by force"):
        ops.stuck.abort("t")
    ops.stuck.abort("t", force=True)
    assert (app.test.dead, ops.waiting.openings()) == ([], [])
    app.send(app.Plan("t"))
    assert opening(ops, "t").awaits == "trips.rated"


@pytest.mark.parametrize("between", [0, 1000])
@pytest.mark.parametrize("times_out", [False, True])
def test_every_part_leads_to_its_groups_result(app, ops, between, times_out):
    ids = app.send(app.Packed("o", 1), app.Packed("open", 1))
    app.bus.send_many(app.Loaded("filler") for _ in range(between))
    ids += app.send(app.Packed("o", 2))
    if times_out:
        ops.stuck.close_group("o")
    app.send(*[] if times_out else [app.Packed("o", 3)])

    def results(id):
        return [
            each.channel for depth, each in ops.trace(id).tree() if depth and each.type == "parcels.loaded"
        ]

    assert list(map(results, ids)) == [["parcels.loaded"], [], ["parcels.loaded"]]


def test_a_message_is_sent_without_its_class_only_if_it_fits_the_contract(app, ops, project):
    app.send(app.Place("1", "ada", "tea"), app.Posted(7, 2))
    (project.folder / "app.py").unlink()

    def send(*arguments):
        done = project.postroad("stuck", "send", *arguments, check=False)
        return done.stdout + done.stderr

    assert "'item' is a required property" in send("items.listed", "{}")
    assert "Sent " in send("items.listed", '{"item": "tea"}')
    assert "Sent " in send("accounts.posted", '{"account": 7, "number": 1}')
    with pytest.raises(NotFound, match=r"did you mean items\.listed"):
        ops.stuck.send("item.listed", b"{}")
    with pytest.raises(Refused, match="has had a message with the id '1'"):
        ops.stuck.send("orders.place", b'{"number": "1", "customer": "ada", "item": "jam"}')
    with pytest.raises(Refused, match="itself sets the header"):
        ops.stuck.send("items.listed", b'{"item": "a"}', headers={"replyto": "x"})
    app.test.drain()

    assert sorted(app.done()) == ["booked 7 1", "booked 7 2", "placed 1"]
    assert [each.verb for each in ops.actions()] == ["send", "send"]


def test_actions_that_race_with_workers_leave_each_key_one_true_outcome(project):
    app, keys = project.load(STUCK), range(30)
    ops = Operations(app.bus.store, "ada")
    project.start("--workers", 2).ready(2)
    app.bus.send_many(
        each for n in keys for each in (app.Open(f"s{n}"), app.Packed(f"g{n}", 1), app.Posted(n, 2))
    )
    eventually(lambda: len(ops.waiting.openings()) == 3 * len(keys))

    for n in keys:
        for rival, act in [
            (app.Paid(f"s{n}"), lambda n=n: ops.stuck.abort(f"s{n}", force=n % 2)),
            (app.Packed(f"g{n}", 2), lambda n=n: ops.stuck.close_group(f"g{n}")),
            (app.Posted(n, 1), lambda n=n: ops.stuck.skip_gap(str(n))),
        ]:
            app.bus.send(rival)
            with suppress(NotFound, Refused):
                act()
    eventually(lambda: not ops.waiting.openings() and len(app.done()) >= 4 * len(keys))

    done = app.done()
    for n in keys:
        assert done.count(f"paid s{n}") + done.count(f"released s{n} None") == 1
        assert [each for each in done if each.startswith(f"loaded g{n} ")] == [f"loaded g{n} [1, 2]"]
        assert [each for each in done if each.startswith(f"booked {n} ")] == [
            f"booked {n} 1",
            f"booked {n} 2",
        ]
