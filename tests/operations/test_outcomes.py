"""What became of a message, restoring a discard, the audit log's links, causes, and whole imports."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, Envelope, Group, Reject, command, event
from postroad.operations import NotFound, Operations, Refused, Selection, Subject
from postroad.operations.dead.selection import cause_of
from postroad.testing import Harness


@command("outcomes.pay", key="account", id="number")
@dataclass
class Pay:
    number: str
    account: str
    cents: int


@event("outcomes.seen.paid")
@dataclass
class Paid:
    cents: int


@event("outcomes.seen.noted")
@dataclass
class Noted:
    text: str


@event("outcomes.part", key="order")
@dataclass
class Part:
    order: str


@event("outcomes.unheard")
@dataclass
class Unheard:
    pass


@pytest.fixture
def bank(store_url):
    bus, paid = Bus("bank", retention=3600), []

    @bus.handler
    def pay(payment: Pay) -> None:
        if payment.cents < 0:
            raise Reject(f"cannot pay {payment.cents}")
        paid.append(payment.number)

    @bus.handler(on="outcomes.seen.*")
    def book(event: Paid) -> None:
        if event.cents < 0:
            raise Reject("negative")

    @bus.handler
    def notify(event: Paid) -> None:
        pass

    @bus.aggregator(by="order", size=2, timeout=60)
    def gather(group: Group[Part]) -> None:
        pass

    with Harness(bus, store=store_url) as test:
        test.api, test.paid = Operations(bus.store, "ann"), paid
        test.post = lambda *messages, **options: [*bus.send_many(messages, **options), test.drain()][0]
        yield test


def outcomes(bank, id):
    """Of the first message with this id."""
    message = next(each for each in bank.api.trace(id).messages if each.id == id)
    listed = {each.subscription: each.state for each in message.unfinished}
    return listed | {each.subscription: each.outcome for each in message.withdrawn}, message.outcome


def prune(bank):
    list(bank.api.store.pruning.prune())


def test_every_message_has_a_true_outcome(bank):
    assert outcomes(bank, bank.post(Pay("1", "a", 5))) == ({}, "handled")
    assert outcomes(bank, bank.post(Noted("another type"))) == ({"book": "filtered"}, None)
    assert outcomes(bank, bank.post(Unheard())) == ({}, "no subscriber")
    event = bank.post(Paid(-1))
    assert outcomes(bank, event) == ({"book": "dead"}, "handled")
    bank.api.mending.discard(Selection(ids=(event,)))
    assert outcomes(bank, event) == ({"book": "discarded"}, "handled")
    bank.api.control.cancel(delayed := bank.post(Pay("2", "a", 5), delay=60))
    assert outcomes(bank, delayed) == ({"pay": "cancelled"}, None)
    bank.api.mending.edit(bank.post(Pay("3", "b", -1)), b'{"number": "3", "account": "b", "cents": 1}')
    bank.api.mending.retry(Selection(key="b"))
    bank.drain()
    original, edit = bank.api.trace("3").messages
    assert [(each.outcome, each.operator) for each in original.withdrawn] == [("superseded", "ann")]
    assert (original.outcome, edit.outcome) == (None, "handled")
    bank.post(Pay("4", "c", -1))
    bank.api.erasure.erase(Subject(key="c"))
    assert outcomes(bank, "4") == ({"pay": "erased"}, None)


def test_a_timer_that_was_not_needed_is_not_called_handled(bank):
    first = bank.post(Part("7"))
    bank.post(Part("7"))
    [timer] = [each for each in bank.api.trace(first).messages if each.type == "postroad.timer"]
    assert ([each.outcome for each in timer.withdrawn], timer.outcome) == (["cancelled"], None)


def test_a_discard_is_kept_for_the_retention_from_then_and_can_be_restored(bank):
    bank.post(Pay("1", "a", -1), Pay("2", "a", 5))
    bank.post(Envelope(id="bad", channel="outcomes.pay", type="outcomes.pay", source="shop", body=b"{}"))
    before = {each.id: (each.reason, each.error, each.attempts) for each in bank.api.dead.each()}
    bank.advance(hours=5)
    assert bank.api.mending.discard(Selection()).count == 2
    bank.advance(minutes=50)
    prune(bank)
    assert bank.paid == ["2"] and bank.api.mending.restore("1").count == 1
    [discard] = [each for each in bank.api.actions() if each.verb == "discard"]
    assert [(each.id, each.subscription) for each in discard.messages] == [("1", "pay"), ("bad", "pay")]
    assert [bank.api.mending.restore(action=discard.number).count for _ in range(2)] == [1, 0]
    assert {each.id: (each.reason, each.error, each.attempts) for each in bank.api.dead.each()} == before
    assert outcomes(bank, "1") == ({"pay": "dead"}, None)
    bank.api.mending.discard(Selection(ids=("1",)))
    bank.advance(minutes=70)
    prune(bank)
    with pytest.raises(NotFound, match="not a discarded letter"):
        bank.api.mending.restore("1")


def test_an_erased_letter_cannot_be_restored(bank):
    bank.api.mending.discard(Selection(ids=(bank.post(Pay("1", "a", -1)),)))
    bank.api.erasure.erase(Subject(key="a"))
    with pytest.raises(Refused, match="erased"):
        bank.api.mending.restore("1")


def test_a_previews_selection_leaves_out_what_dies_later(bank):
    bank.post(Pay("1", "a", -1), Pay("2", "b", -2), Paid(-1))
    preview = bank.api.dead.preview(Selection())
    assert [(each.count, each.cause) for each in preview.causes] == [
        (2, "Reject: cannot pay …"),
        (1, "Reject: negative"),
    ]
    bank.advance(1)
    bank.post(Pay("3", "c", -1))
    assert bank.api.mending.discard(preview.selection).count == preview.count == 3


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("KeyError: 'a'", "KeyError: 'b'"),
        ("KeyError: 'address1'", "KeyError: 'address2'"),
        ("RuntimeError: HTTP 503", "RuntimeError: HTTP 402"),
        (
            "HttpFailed: POST https://x.example/1 answered 503",
            "HttpFailed: POST https://x.example/1 answered 402",
        ),
        ("HTTPError: 503 Server Error: for url", "HTTPError: 502 Server Error: for url"),
        ("HTTPStatusError: Server error '503 Busy'", "HTTPStatusError: Server error '500 Busy'"),
        ("ApiError: status_code=429", "ApiError: status_code=401"),
        ("OSError: [Errno 13]", "OSError: [Errno 28]"),
        ("ValueError at shop/app.py:12", "ValueError at shop/app.py:40"),
    ],
)
def test_different_causes_are_different_groups(one, other):
    assert cause_of(one) != cause_of(other)


@given(
    st.integers(1, 10**9),
    st.uuids(),
    st.decimals(0, 10**6, places=2),
    st.from_regex("[a-z]{3,9}", fullmatch=True),
)
def test_ids_amounts_and_addresses_make_no_other_cause(number, id, amount, name):
    error = f"LookupError: order o-{number} ('{id}') of {name}@shop.example for {amount} answered 503"
    assert cause_of(error) == "LookupError: order … ('…') of … for … answered 503"


def exported(bank):
    return [json.loads(msgspec.json.encode(each)) for each in bank.api.transfer.export(Selection())]


def import_lines(bank, lines, **options):
    encoded = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in lines]
    return bank.api.transfer.import_lines(encoded, **options)


def bodies(bank):
    return [(each["id"], each["body"]["cents"]) for each in exported(bank)]


def test_an_import_is_all_or_nothing(bank):
    bank.post(*(Pay(str(number), str(number), -1) for number in range(30)))
    lines, before = exported(bank), bodies(bank)

    def paying(cents):
        return [each | {"body": each["body"] | {"cents": cents}} for each in lines]

    broken = import_lines(bank, [*paying(1), b"{broken"])
    assert (broken.is_applied, len(broken.problems), bodies(bank)) == (False, 1, before)
    preview = import_lines(bank, paying(2), preview=True)
    assert (preview.is_applied, preview.edited, bodies(bank)) == (False, 30, before)
    assert import_lines(bank, paying(2)).is_applied and {cents for _, cents in bodies(bank)} == {2}
    assert [each.letters for each in bank.api.actions() if each.verb == "edit"] == [30]


def test_an_id_that_is_changed_throughout_a_line_makes_one_letter(bank):
    bank.post(Pay("old-id", "old-key", -1))
    [line] = exported(bank)
    assert import_lines(bank, [json.dumps(line).replace("old-", "new-").encode()]).edited == 1
    assert [(each.id, each.key) for each in bank.api.dead.each()] == [("new-id", "new-key")]


@pytest.mark.parametrize(
    "change",
    [{"id": "2"}, {"key": "b"}, {"headers": {"x": "y"}}, {"tenant": "t"}, {"subscription": "bank/book"}],
)
def test_a_change_that_an_import_cannot_apply_is_refused(bank, change):
    bank.post(Pay("1", "a", -1))
    [line] = exported(bank)
    [problem] = import_lines(bank, [line | change]).problems
    assert f"its {next(iter(change))}" in problem and exported(bank) == [line]


def test_an_event_counts_as_handled_only_by_those_who_got_it(bank, store_url):
    unheard, late = bank.post(Unheard()), Bus("late", store_url)

    @late.handler
    def hear(event: Unheard) -> None:
        pass

    late.register()
    late.close()
    assert outcomes(bank, unheard) == ({}, "no subscriber")


def test_an_event_stays_handled_after_its_subscription_is_removed(store_url):
    bus = Bus("brief")

    @bus.handler
    def hear(event: Unheard) -> None:
        pass

    with Harness(bus, store=store_url) as test, closing(Operations(store_url)) as api:
        ids = [bus.send(Unheard())]
        test.drain()
        ids.append(bus.send(Unheard()))
        api.subscriptions.unsubscribe("hear", force=True)
        assert api.subscriptions.finish(60)
        ids.append(bus.send(Unheard()))
        assert [api.trace(id).messages[0].outcome for id in ids] == ["handled", None, "no subscriber"]


def test_a_replay_gives_a_discarded_event_a_new_outcome(bank):
    event, since = bank.post(Paid(-1)), bank.now - timedelta(minutes=1)
    bank.api.mending.discard(Selection())
    bank.advance(1)
    bank.api.subscriptions.replay("book", since)
    bank.api.subscriptions.finish(60)
    bank.drain()
    assert outcomes(bank, event) == ({"book": "dead"}, "handled")
    with pytest.raises(NotFound):
        bank.api.mending.restore(event)


def test_a_filters_drop_is_filtered_and_its_discard_is_restored_to_the_detoured_subscription(store_url):
    bus, booked, limit = Bus("bank"), [], [10]

    @bus.handler
    def book(event: Paid) -> None:
        booked.append(event.cents)

    @bus.filter(on="outcomes.unvetted", to="outcomes.vetted")
    def vet(event: Paid) -> bool:
        if event.cents > limit[0]:
            raise Reject("too much")
        return event.cents > 0

    with Harness(bus, store=store_url) as bank:
        bank.api = Operations(bus.store, "ann")
        dropped = bus.send(Paid(0), to="outcomes.unvetted")
        bank.api.control.add_detour("book", "vet")
        large, _ = bus.send_many([Paid(99), Paid(0)])
        bank.drain()
        assert outcomes(bank, dropped) == ({"vet": "filtered"}, None)
        bank.api.mending.discard(Selection())
        assert outcomes(bank, large) == ({"book": "discarded"}, None)
        bank.api.mending.restore(large)
        assert [(each.subscription, each.error) for each in bank.api.dead.each()] == [
            ("book", "Reject: too much")
        ]
        limit[0] = 100
        bank.api.mending.retry(Selection())
        bank.drain()
    assert booked == [99]
