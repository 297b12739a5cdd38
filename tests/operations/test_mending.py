import json
import socket
from contextlib import closing, suppress
from datetime import UTC, datetime

import msgspec
import pytest

from postroad import Bus, DeclarationError, Envelope, command
from postroad.core.messages.sensitive import MASK
from postroad.core.messages.types import message_type
from postroad.operations import NO_HANDLER, NotFound, Operations, Refused, Selection
from postroad.stores.queues import backlog_jobs
from postroad.testing import Harness


def body(**fields):
    return json.dumps({"number": "1", "customer": "a", "item": "tea", "card": MASK} | fields).encode()


def exported(ops, **options):
    return [msgspec.json.encode(line) for line in ops.transfer.export(Selection(), **options)]


def test_an_edit_keeps_the_place_the_secret_and_the_original(shop, ops):
    original = shop.Place("1", "a", "gold")
    shop.bus.send_many([original, shop.Place("2", "a")])
    shop.drain()

    for bad, cause in [
        (b"{", "must be JSON|not JSON"),
        (body(item=5), r'expected type "string" - at `\$.item`'),
        (b'{"number": "1"}', "'customer' is a required"),
        (body(number="2"), "the id '2', which another message has"),
        (body(extra=MASK), "only where the original has a value"),
    ]:
        with pytest.raises(Refused, match=cause):
            ops.mending.edit("1", bad)
    stale = ops.dead.show("1").ref
    ops.mending.edit("1", body(item="silver"))
    assert ops.mending.edit("1", body()).is_validated
    with pytest.raises(NotFound):
        ops.mending.edit(stale, body())
    letter = ops.dead.show("1")
    assert ("gold" in letter.original.text, len(letter.failures), letter.held) == (True, 1, 1)
    assert [action.verb for action in letter.actions] == ["edit", "edit"]

    with ops.store.database.writing() as sql:
        sql("update postroad.message set accepted_at = 0")
    list(ops.store.pruning.prune())
    shop.bus.send(original)  # still a duplicate, and no conflict
    ops.mending.retry(Selection())
    shop.drain()
    assert shop.placed == [shop.Place("1", "a"), shop.Place("2", "a")]
    assert list(ops.dead.each()) == []


def test_a_fixed_invalid_command_takes_its_key_and_id(shop, ops):
    shop.bus.send(Envelope(id="x", channel="orders.place", type="theirs", source="s", body=b"number=7"))
    shop.drain()

    assert ops.mending.edit("x", body(number="7", card="5")).id == "7"
    assert ops.dead.show("7").key == "a"
    ops.mending.retry(Selection())
    shop.bus.send(shop.Place("7", "a", "tea", "5"))
    shop.drain()

    assert shop.placed == [shop.Place("7", "a", "tea", "5")]


def test_an_edit_that_changes_the_key_frees_the_former_one(shop, ops):
    shop.bus.send_many([shop.Place("1", "a", "gold"), shop.Place("2", "a")])
    shop.drain()
    ops.mending.edit("1", body(customer="b"))
    shop.drain()

    assert [order.number for order in shop.placed] == ["2"]


def test_a_letter_is_not_edited_behind_a_hand_over(shop, ops):
    shop.bus.send(shop.Place("1", "a", "gold"))
    shop.drain()
    with ops.store.database.writing() as sql:
        [(place,)] = sql("select id from postroad.subscription where name = 'place'")
        backlog_jobs.create(sql, "release", place, "orders.place")
        sql(backlog_jobs.QUERIES.begin, id=sql(backlog_jobs.QUERIES.pending)[0][0])

    with suppress(Refused):
        ops.mending.edit("1", body(item="silver"))
    assert ops.subscriptions.finish(60)

    assert ops.dead.show("1").subscription == NO_HANDLER
    assert ops.mending.edit("1", body()).is_validated


@pytest.mark.parametrize("is_handled", [False, True])
def test_a_replay_gives_a_subscription_its_own_edit_once(project, ops, is_handled):
    app = project.load("tests.operations.apps.meters")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        wrong, _ = app.bus.send_many([app.Read("a", -1), app.Read("a", 2)])
        harness.drain()
        for units in (-5, 1):
            ops.mending.edit(wrong, json.dumps({"meter": "a", "units": units}).encode())
        if is_handled:
            ops.mending.retry(Selection())
        harness.drain()
        with ops.store.database.writing() as sql:  # the harness has a clock of its own
            sql("update postroad.message set accepted_at = accepted_at - 3600")
        for name in ("bill", "audit"):
            ops.subscriptions.replay(name, datetime(2000, 1, 1, tzinfo=UTC))
        assert ops.subscriptions.finish(60)
        harness.drain()
        assert ops.mending.retry(Selection()).count == (not is_handled)
        harness.drain()

    assert (app.billed, app.audited) == ([1, 2] * (1 + is_handled), [-1, 2] * 2)
    assert list(ops.dead.each()) == []


def test_an_edit_spells_a_key_and_an_id_as_the_code_would(project, ops):
    app = project.load("tests.operations.apps.bookings")
    fixed = b'{"room": "%s", "at": "2030-01-01T12:00:00+02:00"}' % (b"AB" * 16)
    booking = msgspec.json.decode(fixed, type=app.Book)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        first = app.bus.send(app.Book(booking.room, datetime(2000, 1, 1, tzinfo=UTC)))
        harness.drain()
        edited = ops.mending.edit(first, fixed)

        assert ops.dead.show(edited.ref).key == "2030-01-01T10:00:00Z"
        assert app.bus.send(booking) == edited.id


def test_an_edit_of_nested_fields_changes_the_key_the_id_and_the_tenant(project, ops):
    app = project.load("tests.operations.apps.nested_keys")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.bus.send(app.Collect(app.Invoice(1, "a", "acme")))
        harness.drain()
        edited = ops.mending.edit("1", b'{"invoice": {"number": 2, "account": "b", "company": "zenith"}}')

        letter = ops.dead.show(edited.ref)
        assert (letter.id, letter.key, letter.message.tenant) == ("2", "b", "zenith")


@pytest.fixture
def aliased(project):
    """An application with one dead letter, whose key and id fields have one-way aliases."""
    app = project.load("tests.operations.apps.aliases")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.bus.send(app.Charge(number="1", Acct="a"))
        harness.drain()
        yield app


def test_an_edit_under_an_alias_changes_the_key_and_the_id(aliased, ops):
    edited = ops.mending.edit("1", b'{"number": "2", "Acct": "b", "branch": 1}')

    expected = message_type(aliased.Charge).key_of(aliased.Charge(number="2", Acct="b"))
    assert (edited.id, ops.dead.show(edited.ref).key) == ("2", expected)


def test_an_edit_whose_key_the_schema_cannot_tell_is_refused(aliased, ops):
    with pytest.raises(Refused, match="`account` and `Acct` are one field of the key"):
        ops.mending.edit("1", b'{"No": "1", "account": "a", "Acct": "b", "branch": 1}')
    with pytest.raises(Refused, match="the key needs `branch`"):
        ops.mending.edit("1", b'{"No": "1", "account": "a", "bank": {"branch": 2}}')


def test_discarding_a_groups_dead_timeout_closes_the_group(project, ops):
    app = project.load("tests.operations.apps.parts")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.bus.send_many([app.Part("a", 1), app.Part("b", 1), app.Part("c", 1), app.Part("c", 2)])
        harness.drain()
        ops.mending.discard(Selection(key="c"))  # a part, so its group goes on to the timeout
        harness.advance(100)
        assert [each.key for each in ops.dead.each()] == ["a", "b", "c"]

        ops.mending.discard(Selection(key="a"))
        assert [each.key for each in ops.waiting.openings()] == ["b", "c"]
        assert project.query("select part from postroad.state where key = 'a'") == [("closed",)]
        app.bus.send(app.Part("a", 2))
        harness.drain()
        assert [each.reason for each in ops.dead.each(Selection(key="a"))] == ["late"]


def test_a_dry_run_shows_what_would_be_sent_and_leaves_nothing(project, ops):
    app = project.load("tests.operations.apps.payments")
    project.query("create table ledger (cents integer)")
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        id = app.bus.send(app.Pay(5, "4111"))
        harness.drain()
        assert ops.mending.dry_run(app.bus.application(), id).error.endswith(" in pay (text hidden)")
        app.is_fixed = True
        run = ops.mending.dry_run(app.bus.application(), id)
        edited = ops.mending.dry_run(app.bus.application(), id, b'{"cents": -1, "card": "********"}')

    assert (run.outcome, edited.outcome) == ("handled", "failed")
    assert [(each.channel, json.loads(each.body.text)) for each in run.sent] == [
        ("paid", {"cents": 5, "card": MASK})
    ]
    assert project.query("select * from ledger") == []
    assert project.query("select channel from postroad.message") == [("pay",)]
    assert [action.verb for action in ops.dead.show(id).actions] == ["dry run"] * 3


def test_a_dry_run_of_a_message_for_a_broker_is_refused(project, ops):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        bus = Bus("shop", project.url, f"amqp://127.0.0.1:{unused.getsockname()[1]}?timeout=1")
        with closing(bus.store):
            bus.send(Envelope(id="x", channel="pay", type="pay", source="shop", body=b"{}"))
            with ops.store.database.writing() as sql:
                sql("update postroad.delivery set state = 'dead', reason = 'undeliverable'")
                sql("update postroad.delivery set error = 'too large', died_at = 1")
            assert ops.dead.show("x").subscription == "postroad.relay"
            with pytest.raises(Refused, match="no handler to run"):
                ops.mending.dry_run(bus.application(), "x")


def test_a_paced_retry_stops_when_failures_return_and_finishes_when_they_do_not(shop, ops):
    shop.bus.send_many(shop.Place(str(n), str(n), "gold") for n in range(20))
    shop.drain()

    *_, stalled = ops.mending.paced(Selection(key="0"), 1000, timeout=0)
    assert (stalled.retried, stalled.stopped) == (1, "stalled")
    shop.drain()
    for failing in ops.mending.paced(Selection(), 1000, max_failures=2):
        shop.drain()
        assert failing.retried <= 2
    assert (failing.failed, failing.stopped) == (2, "failures")

    shop.sold_out.clear()
    for fixed in ops.mending.paced(Selection(), 1000):
        shop.drain()
        assert fixed.retried <= 2 * fixed.handled + 3
    assert (fixed.retried, fixed.handled, fixed.stopped) == (20, 20, None)
    assert [order.number for order in shop.placed] == [str(n) for n in range(20)]


def test_an_import_edits_restores_and_never_brings_back_what_was_handled(shop, ops):
    shop.bus.send_many(shop.Place(str(n), str(n), "gold") for n in range(4))
    shop.drain()
    lines = exported(ops)
    assert b"4111-1111" not in b"".join(lines)
    shop.sold_out.clear()
    ops.mending.retry(Selection(ids=("0",)))
    ops.mending.discard(Selection(ids=("1",)))
    shop.drain()
    lines[2] = lines[2].replace(b'"gold"', b'"tea"')

    broken = ops.transfer.import_lines([*lines, b"\n", b"{}", lines[3].replace(b"shop/place", b"shop/gone")])
    first, again = ops.transfer.import_lines(lines), ops.transfer.import_lines(lines)
    assert (first.finished, first.added, first.edited, first.unchanged) == (1, 1, 1, 1)
    assert [problem[:7] for problem in broken.problems] == ["line 6:", "line 7:"]
    assert (again.added, again.edited, again.problems) == (0, 0, [])

    ops.mending.retry(Selection())
    shop.drain()
    assert shop.placed == [shop.Place(str(n), str(n), "tea" if n == 2 else "gold") for n in range(4)]


def test_only_a_revealed_export_goes_into_another_store(shop, ops):
    shop.bus.send(shop.Place("1", "a", "gold"), headers={"region": "north"})
    shop.bus.send(Envelope(id="x", channel="orders.placed", type="orders.placed", source="s", body=b"\xff\0"))
    shop.drain()
    masked, revealed = exported(ops), exported(ops, reveal=True)
    shop.sold_out.clear()

    with Harness(shop.bus, raise_errors=False) as elsewhere:
        other = Operations(elsewhere.url)
        assert "export with --reveal" in other.transfer.import_lines(masked[:1]).problems[0]
        assert other.transfer.import_lines(revealed).added == 2
        assert [each.partition(b',"origin"')[0] for each in exported(other, reveal=True)] == [
            each.partition(b',"origin"')[0] for each in revealed
        ]
        other.mending.retry(Selection())
        elsewhere.drain()
        assert other.transfer.import_lines(revealed).added == 0
        other.close()
    assert shop.placed == [shop.Place("1", "a", "gold")]


def test_a_key_cannot_be_sensitive():
    class Login(msgspec.Struct):
        email: str

    with pytest.raises(DeclarationError, match="`email` cannot be sensitive"):
        command("login", key="email", sensitive="email")(Login)
