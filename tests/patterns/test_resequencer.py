from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from postroad import Bus, Context, Envelope, Retry, event
from postroad.testing import Harness
from tests.support.openings import openings
from tests.support.outage import workers_down_for


@event("sequencing.change", key="order")
@dataclass
class Change:
    order: str
    version: int
    text: str = ""


def resequence(bus, **options):
    seen = []

    @bus.resequencer(**{"by": "order", "number": "version", "timeout": 100} | options)
    def amend(change: Change) -> None:
        seen.append(f"{change.order}{change.version}")

    return seen


def send(bus, *versions):
    bus.send_many(Change("a", version) for version in versions)


def test_messages_are_released_in_order_each_with_its_own_run(bus, start):
    seen = []

    @bus.resequencer(by="order", number="version", timeout=100, first=0, retry=Retry(delay=500))
    async def amend(change: Change, ctx: Context) -> None:
        if (change.version, ctx.attempt) == (1, 1):
            raise OSError
        seen.append(ctx.id)

    test = start(raise_errors=False)
    for version in (3, 1, 2, 0):
        bus.send(Change("a", version), id=str(version))
    test.advance(1000)

    assert seen == ["0", "1", "2", "3"]
    assert test.waiting == test.dead == openings(test.url) == []


def test_a_gap_times_out_once_after_a_restart_and_can_still_be_filled(bus, start):
    seen = resequence(bus)
    test = start()
    send(bus, 1, 3, 6)
    bus.send(Change("b", 1))
    test.drain()
    [shown] = openings(test.url)
    assert (shown["label"], shown["missing"], shown["buffered"]) == ("gap", [2, 4, 5], 2)

    test = start()
    test.advance(1000)
    send(bus, 4)
    test.advance(1000)
    assert seen == ["a1", "b1"]
    assert [(each.reason, each.error) for each in test.dead] == [
        ("unmet", "number 2 of 'a' did not come within 100 s, and 2 later ones wait for it")
    ]

    send(bus, 2, 5)
    test.advance(1000)
    assert seen == ["a1", "b1", "a2", "a3", "a4", "a5", "a6"]
    assert (len(test.dead), test.waiting) == (1, [])


def test_each_gap_has_its_own_time_and_skipping_makes_the_missing_late(bus, start):
    seen = resequence(bus, on_gap="skip")
    test = start()
    send(bus, 2)
    test.advance(60)
    send(bus, 5)
    test.advance(41)
    assert seen == ["a2"]
    test.advance(60)
    assert (seen, test.dead) == (["a2", "a5"], [])

    send(bus, 3, 6)
    test.drain()
    assert seen == ["a2", "a5", "a6"]
    assert [(each.reason, each.message.version) for each in test.dead] == [("late", 3)]


def test_a_number_accepted_in_time_is_not_skipped_however_long_workers_were_down(bus, start):
    seen = resequence(bus, on_gap="skip", by=lambda change: change.order)
    test = start()
    send(bus, 3)
    test.drain()
    send(bus, 2, 1)
    workers_down_for(test, 500)
    test.drain()

    assert seen == ["a1", "a2", "a3"]


def test_duplicates_are_ignored_and_other_bodies_conflict(bus, start):
    seen = resequence(bus)
    test = start()
    send(bus, 1, 3, 1, 3)
    bus.send_many([Change("a", 1, "other"), Change("a", 3, "other")])
    send(bus, 2)
    test.drain()

    assert seen == ["a1", "a2", "a3"]
    assert [(each.reason, each.message.version) for each in test.dead] == [("conflict", 1), ("conflict", 3)]


def test_the_buffer_is_bounded(bus, start):
    seen = resequence(bus, max_buffer=2)
    test = start()
    send(bus, 2, 3, 4, 1)
    test.drain()

    assert seen == ["a1", "a2", "a3"]
    assert [(each.message.version, "max_buffer=" in each.error) for each in test.dead] == [(4, True)]


def test_a_buffered_message_that_expired_leaves_a_visible_gap(bus, start):
    seen = resequence(bus)
    test = start()
    bus.send(Change("a", 2), expires=10)
    send(bus, 3)
    test.advance(20)
    send(bus, 1)
    test.advance(100)

    assert seen == ["a1"]
    assert [each.reason for each in test.dead] == ["expired", "unmet"]
    assert openings(test.url)[0]["missing"] == [2]


def test_a_number_sent_again_replaces_a_buffered_one_that_expired(bus, start):
    seen = resequence(bus, on_gap="skip")
    test = start()
    bus.send(Change("a", 2), expires=10)
    test.advance(20)
    send(bus, 2, 3, 2, 1)
    test.advance(1000)

    assert seen == ["a1", "a2", "a3"]
    assert ([each.reason for each in test.dead], test.waiting) == (["expired"], [])


def test_a_number_that_is_not_a_number_is_invalid(bus, start):
    @bus.resequencer(on="raw", by=lambda it: it.data["key"], number=lambda it: it.data["n"], timeout=9)
    def amend(envelope: Envelope) -> None: ...

    test = start()
    bodies = [b'{"key": "a", "n": %s}' % n for n in (b'"1"', b"1.5", b"true", b"null", b"0")] + [b'{"n": 1}']
    bus.send_many(
        Envelope(id=str(n), channel="raw", type="t", source="s", body=it) for n, it in enumerate(bodies)
    )
    test.drain()

    assert [each.reason for each in test.dead] == ["invalid"] * 6


CHANGES = [Change(order, version) for order in "ab" for version in range(1, 7)]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(CHANGES), max_size=6).flatmap(lambda repeats: st.permutations(CHANGES + repeats))
)
def test_any_arrival_order_with_duplicates_gives_the_same_sequence(arrived):
    bus = Bus("shop")
    seen = resequence(bus)
    with Harness(bus) as test:
        bus.send_many(arrived)
        test.drain()
        assert test.waiting == test.dead == []

    assert sorted(seen, key=lambda name: name[0]) == [f"{each.order}{each.version}" for each in CHANGES]
