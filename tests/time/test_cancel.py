from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

from postroad import Answers, Context, Envelope, Fault, Group, InvalidMessage, Reject, command
from postroad.operations import NotFound, Operations
from tests.support.database import connection_type
from tests.time.messages import Booked, Order, Remind, Work, Worked


@command("time.charge", id="order")
@dataclass
class Charge:
    order: str
    cents: int = 0


@pytest.fixture
def reminded(bus):
    seen = []

    @bus.handler
    def remind(message: Remind, ctx: Context):
        if message.text == "bad":
            raise Reject("no")
        seen.append((message.text, ctx.now, ctx.idempotency_key))

    return seen


def texts(reminded):
    return [text for text, *_ in reminded]


def test_a_message_runs_at_its_time(bus, start, reminded):
    test = start()
    began, when = test.now, test.now + timedelta(days=3)
    bus.send_many([Remind(1, "a"), Remind(2, "b")], at=when)
    bus.send(Remind(1, "past"), at=began - timedelta(days=1))
    test.advance(days=4)
    assert [(text, at) for text, at, _ in reminded] == [("past", began), ("a", when), ("b", when)]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"at": datetime(2030, 1, 1)}, "has no time zone"),
        ({"at": 5}, "must be a datetime"),
        ({"at": datetime.now().astimezone(), "delay": 5}, "give one of them"),
        ({"replace": True}, "give id="),
    ],
)
def test_a_bad_option_is_refused(bus, options, remedy):
    with pytest.raises(InvalidMessage, match=remedy):
        bus.send(Remind(1), **options)


def test_a_replacement_moves_a_message_to_and_fro(bus, start, reminded):
    test = start()
    first, second = test.now + timedelta(hours=1), test.now + timedelta(hours=2)
    for text, at in [("a", first), ("b", second), ("a", first), ("a", first)]:
        bus.send(Remind(1, text), id="r", at=at, replace=True)
    bus.send(Remind(1, "a"), id="r")  # a duplicate of the original
    test.advance(hours=3)
    bus.send(Remind(1, "a"), id="r", at=first, replace=True)  # as a caller's retry would
    test.drain()
    assert [(text, at) for text, at, _ in reminded] == [("a", first)]
    assert (test.dead, test.waiting) == ([], [])


def test_a_replacement_is_sent_after_the_first_has_run_or_was_cancelled(bus, start, reminded):
    test = start()
    bus.send(Remind(1, "a"), id="r", headers={"h": "\0"})
    test.drain()
    bus.send(Remind(1, "a"), id="r", delay=5, replace=True, headers={"h": "\0"})
    assert bus.cancel("r") == 1
    bus.send(Remind(1, "a"), id="r", delay=5, replace=True)
    test.advance(5)
    assert texts(reminded) == ["a", "a"]
    assert len({key for *_, key in reminded}) == 2


def test_many_replacements_keep_their_order_among_other_messages(bus, start):
    seen = []

    @bus.handler
    def charge(message: Charge):
        seen.append((message.order, message.cents))

    test = start()
    bus.send(Charge("a", 1))
    bus.send_many([Charge("b", 1), Charge("a", 2), Charge("b", 2)], replace=True)
    test.drain()
    assert (seen, test.dead) == ([("a", 2), ("b", 2)], [])


def test_the_caller_learns_whether_it_was_in_time(bus, start, reminded):
    test = start()
    ids = [bus.send(Remind(1, "handled")), bus.send(Remind(1, "bad")), bus.send(Remind(1, "held"))]
    ids += [bus.send(Remind(2, "later"), delay=60), "unknown"]
    bus.send(Remind(1, "kept"))
    test.drain()
    assert [bus.cancel(each) for each in ids + ids] == [0, 1, 1, 1, 0] + [0] * 5
    test.advance(60)
    assert (texts(reminded), test.dead, test.waiting) == (["handled", "kept"], [], [])
    [message] = Operations(bus.store).trace(ids[3]).messages
    assert [(each.subscription, each.outcome) for each in message.withdrawn] == [("remind", "cancelled")]


def test_a_cancellation_commits_or_rolls_back_with_the_caller(bus, start, reminded):
    test = start()
    ids = bus.send_many([Remind(1, "kept"), Remind(2, "cancelled")], delay=5)
    with closing(test.connect()) as db:
        assert bus.cancel(ids[0], tx=db) == 1
        db.rollback()
        assert bus.cancel(ids[1], tx=db) == 1
        db.commit()
    test.advance(5)
    assert texts(reminded) == ["kept"]


@pytest.mark.parametrize("uses_db", [False, True])
def test_a_cancellation_commits_or_rolls_back_with_a_handler(bus, start, store_url, reminded, uses_db):
    counts = []

    def cancel(message, db=None):
        counts.extend(bus.cancel(f"r{message.user}", tx=db) for _ in range(2))
        if message.step == "fail":
            raise Reject("no")

    def with_db(message: Booked, db: connection_type(store_url)):
        cancel(message, db)

    def without(message: Booked):
        cancel(message)

    bus.handler(with_db if uses_db else without)
    test = start()
    for user, step in enumerate(["fail", "succeed"]):
        bus.send(Remind(user, step), id=f"r{user}", delay=5)
        bus.send(Booked(user, step))
    test.advance(5)
    assert (counts, texts(reminded)) == ([1, 0, 1, 0], ["fail"])


def test_a_run_cancels_what_an_earlier_run_of_its_commit_has_sent(bus, start, store_url, reminded):
    counts = []

    @bus.handler(batch=10)
    def book(message: Booked, db: connection_type(store_url)):
        if message.step != "cancel":
            bus.send(Remind(1, message.step), id=message.step, delay=5)
        if message.step in ("cancel", "own"):
            counts.append(bus.cancel("own" if message.step == "own" else "earlier"))

    test = start()
    bus.send_many(Booked(1, step) for step in ["earlier", "kept", "cancel", "cancel", "own"])
    test.advance(5)
    assert (counts, texts(reminded)) == ([1, 0, 1], ["kept"])


def test_an_event_is_withdrawn_from_all_its_subscribers_or_none(bus, start):
    seen = []
    for name in "ab":

        @bus.handler(name=name)
        def listen(message: Booked, ctx: Context):
            seen.append((ctx.subscription, message.user))

    @bus.wire_tap
    def tap(message: Booked): ...

    test, control = start(), Operations(bus.store).control
    control.pause("b")
    begun = bus.send(Booked(1))
    test.drain()
    control.pause("a")
    tapped = bus.send(Booked(2))
    test.drain()
    assert [bus.cancel(begun), bus.cancel(tapped)] == [0, 1]
    control.resume("a")
    control.resume("b")
    test.drain()
    assert seen == [("a", 1), ("b", 1)]


def test_a_replay_leaves_a_withdrawn_event_out(bus, start):
    test = start()
    bus.cancel(bus.send(Booked(0), delay=5))

    @bus.handler
    def first(message: Booked): ...

    test = start()
    bus.send(Booked(1))
    assert bus.cancel(bus.send(Booked(2))) == 1
    test.advance(10)
    seen = []

    @bus.handler(start="earliest")
    def second(message: Booked):
        seen.append(message.user)

    start(now=test.now + timedelta(1)).drain()
    assert 1 in seen and 2 not in seen


def test_an_id_that_several_types_or_senders_use_must_be_narrowed(bus, start, reminded):
    test = start()
    bus.send(Charge("42"))
    bus.send(Remind(1, "own"), id="42")
    bus.send(
        Envelope(id="42", channel="time.remind", type="time.remind", source="partner", body=b'{"user":2}')
    )
    with pytest.raises(InvalidMessage, match="say which, by its channel"):
        bus.cancel("42")
    with pytest.raises(InvalidMessage, match="through the bus that sent it"):
        Operations(bus.store).control.cancel("42", channel="time.remind")
    assert bus.cancel("42", channel=Remind) == 1
    test.drain()
    assert (texts(reminded), [each.channel for each in test.waiting]) == ([""], ["time.charge"])


def test_a_requester_hears_of_the_cancellation(bus, start, reminded):
    test = start()
    assert bus.cancel(bus.send(Remind(1), reply_to="answers")) == 1
    assert [each.reason for each in test.sent(Fault, to="answers")] == ["cancelled"]


@pytest.mark.parametrize("correlation_id", [None, "trip"])
@pytest.mark.parametrize("days_later", [0, 30])
def test_a_conversation_is_found_at_any_depth_and_age(bus, start, reminded, correlation_id, days_later):
    @bus.handler
    def work(message: Work, ctx: Context):
        ctx.send(Remind(message.number, "cancelled"), delay=timedelta(days=40))
        return [Work(message.number + 1)] if message.number < 3 else []

    test = start()
    id = bus.send(Work(1), correlation_id=correlation_id)
    bus.send(Remind(9, "other"), delay=timedelta(days=40))
    test.advance(days=days_later)
    list(bus.store.pruning.prune())
    assert bus.cancel(correlation_id=correlation_id or id) == 3
    bus.send(Remind(1, "afterwards"), correlation_id=correlation_id or id)
    test.advance(days=40)
    assert texts(reminded) == ["afterwards", "other"]
    test.advance(days=8)
    list(bus.store.pruning.prune())
    prefix = "postroad_" if test.url.startswith("sqlite") else "postroad."
    assert [test.execute(f"select * from {prefix}{table}") for table in ("correlated", "outcome")] == [[], []]


def test_a_handler_that_cancels_its_own_conversation_can_still_say_so(bus, start, reminded):
    @bus.handler
    def stop(message: Booked, ctx: Context):
        ctx.send(Remind(2, "before"))
        assert bus.cancel(correlation_id=ctx.correlation_id) == 2
        return Remind(3, "after")

    test = start()
    bus.send(Remind(1, "pending"), correlation_id="c", delay=5)
    bus.send(Booked(1), correlation_id="c")
    test.advance(5)
    assert texts(reminded) == ["after"]


def test_a_cancelled_split_or_scatter_gives_no_partial_result(bus, start):
    @bus.splitter
    def split(order: Order) -> list[Work]:
        return [Work(1), Work(2)]

    @bus.handler
    def work(message: Work, ctx: Context) -> Worked:
        ctx.send(Worked(message.number), delay=message.number * 10)

    @bus.aggregator(timeout=60)
    def total(group: Group[Worked]):
        pytest.fail("it ran")

    @bus.scatter_gather(recipients=["nobody"], timeout=60)
    def ask(message: Remind, answers: Answers[Worked]):
        pytest.fail("it ran")

    test, api = start(), Operations(bus.store)
    bus.send_many([Order("a"), Remind(1)], correlation_id="c")
    test.advance(15)
    assert len(api.waiting.openings()) == 2
    assert api.control.cancel(correlation_id="c") == 2
    test.advance(hours=1)
    assert (api.waiting.openings(), test.waiting, test.dead) == ([], [], [])
    assert [(each.verb, each.detail) for each in api.actions()] == [("cancel", "the conversation c")]
    with pytest.raises(NotFound, match="no message has the correlation id"):
        api.control.cancel(correlation_id="d")


def test_a_conflict_is_neither_the_latest_revision_nor_withdrawn(bus, start, reminded):
    test = start()
    for text, replace in [("old", False), ("new", False), ("new", True)]:
        bus.send(Remind(1, text), id="r", replace=replace)
    bus.send(Remind(1, "conflict"), id="r")
    test.drain()
    assert (texts(reminded), bus.cancel("r")) == (["new"], 0)


def test_a_handler_cancels_a_conversation_and_then_one_of_its_messages(bus, start, reminded):
    counts = []

    @bus.handler
    def stop(message: Booked):
        counts.extend([bus.cancel(correlation_id="c"), bus.cancel("r")])
        assert len(counts) == 2

    test = start()
    bus.send(Remind(1), id="r", correlation_id="c", delay=5)
    bus.send(Booked(1))
    test.advance(5)
    assert (counts, reminded) == ([1, 0], [])


@pytest.mark.parametrize("is_db_first", [False, True])
@pytest.mark.parametrize("batch", [None, 10])
@pytest.mark.parametrize("in_db", [{"id": "r"}, {"correlation_id": "c"}])
def test_a_message_is_cancelled_once_both_with_db_and_without(
    bus, start, store_url, reminded, is_db_first, batch, in_db
):
    counts, steps = [], ["db", "plain"] if is_db_first else ["plain", "db"]

    @bus.handler(batch=batch)
    def stop(message: Booked, db: connection_type(store_url)):
        for step in message.step.split():
            counts.append(bus.cancel(**in_db, tx=db) if step == "db" else bus.cancel("r"))
        assert len(counts) <= 2

    test = start()
    bus.send(Remind(1), id="r", correlation_id="c", delay=5, reply_to="answers")
    bus.send_many([Booked(1, each) for each in (steps if batch else [" ".join(steps)])])
    test.advance(5)
    assert (counts, reminded, len(test.sent(Fault))) == ([1, 0], [], 1)
