from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, Context, DeclarationError, Reject, Retry
from postroad.operations import Operations
from postroad.testing import Harness
from tests.time.messages import Remind, Work


def debounced(bus, **options):
    seen = []

    @bus.handler(debounce=30, **options)
    def refresh(message: Remind, ctx: Context):
        seen.append((message.user, message.text, ctx.now))

    return seen


@given(st.lists(st.tuples(st.sampled_from([0, 7, 29, 31, 200]), st.integers(1, 2)), max_size=14))
def test_each_burst_runs_its_latest_message(arrivals):
    bus = Bus("shop")
    seen, expected, bursts = debounced(bus, max_wait=50), [], {}
    with Harness(bus) as test:
        for number, (pause, user) in enumerate(arrivals):
            test.advance(pause)
            bus.send(Remind(user, str(number)))
            if user in bursts and bursts[user][1] <= test.now:
                expected.append((user, *bursts.pop(user)[:2]))
            deadline = bursts[user][2] if user in bursts else test.now + timedelta(seconds=50)
            bursts[user] = str(number), min(deadline, test.now + timedelta(seconds=30)), deadline
        test.advance(30)
        assert sorted(seen) == sorted(expected + [(user, *each[:2]) for user, each in bursts.items()])
        assert test.waiting == []


def test_a_steady_stream_still_runs(bus, start):
    seen, test = debounced(bus), start()
    for number in range(32):
        bus.send(Remind(1, str(number)))
        test.advance(20)
    assert [text for _, text, _ in seen] == ["14", "29"]


def test_a_backlog_is_one_burst_for_each_tenant(bus, start):
    seen, test = debounced(bus, where=lambda message: message.text != "filtered"), start()
    ids = bus.send_many([Remind(1, "a1"), Remind(1, "a2"), Remind(1, "filtered")], tenant="a")
    bus.send(Remind(1, "b"), tenant="b")
    test.advance(30)
    assert [text for _, text, _ in seen] == ["a2", "b"]
    [message] = Operations(bus.store).trace(ids[0]).messages
    assert [each.outcome for each in message.withdrawn] == ["superseded"]


def test_messages_without_a_key_are_one_burst_and_are_retried_as_usual(bus, start):
    seen = []

    @bus.handler(debounce=5, retry=Retry(attempts=2))
    async def rebuild(message: Work, ctx: Context):
        seen.append(message.number)
        assert ctx.attempt == 2

    test = start(raise_errors=False)
    bus.send_many([Work(1), Work(2)])
    test.advance(60)
    assert (seen, test.waiting, test.dead) == ([2, 2], [], [])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"debounce": 0}, "more than zero"),
        ({"debounce": 9, "max_wait": 1}, "at least as long"),
        ({"max_wait": 1}, "give that too"),
    ],
)
def test_bad_options_are_refused(bus, options, remedy):
    def refresh(message: Remind): ...

    with pytest.raises(DeclarationError, match=remedy):
        bus.handler(**options)(refresh)


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_the_message_before_runs_if_the_latest_never_does(bus, start, ending):
    seen, test = debounced(bus, max_wait=100), start()
    bus.send(Remind(1, "ran"))
    test.advance(30)
    bus.send_many([Remind(1, "first"), Remind(1, "second")])
    test.advance(20)
    latest = bus.send(Remind(1, "latest"), expires=25 if ending == "expired" else None)
    test.advance(20)
    if ending == "cancelled":
        assert bus.cancel(latest) == 1
    test.advance(100)
    assert ([text for _, text, _ in seen], test.waiting) == (["ran", "second"], [])


def test_a_latest_message_that_fails_still_stands_for_its_burst(bus, start):
    @bus.handler(debounce=5, on_dead="skip")
    def rebuild(message: Work):
        raise Reject("no")

    test = start()
    bus.send_many([Work(1), Work(2)])
    test.advance(100)
    assert ([letter.message for letter in test.dead], test.waiting) == ([Work(2)], [])
