"""Behaviour that must be the same on every store."""

from contextlib import closing

import pytest

from postroad import Bus, Envelope
from postroad.core.errors import ClaimLost
from postroad.core.messages.outgoing import prepare
from postroad.stores.log import pruning
from postroad.stores.protocol import MAX_CLAIM_BYTES
from postroad.worker.failure_policy import released
from tests.stores.rig import RETRY_DELAY, Job, Part, numbers
from tests.support.database import query
from tests.support.records import bodies, dead_letters, failures, unfinished


def test_a_duplicate_is_dropped_and_another_body_is_one_conflict_that_holds_nothing(harness):
    accepted = harness.append(
        Job("a", 1), Job("a", 1), Job("a", 1, "other"), Job("a", 1, "other"), Job("a", 2)
    )
    assert (accepted.repeats, accepted.conflicts) == ([1], [2, 3])
    claimed = harness.claim()
    assert numbers(claimed) == [1, 2]
    harness.finish(claimed)

    assert harness.append(Job("a", 1)).repeats == [0]
    assert [(each.reason, each.body["note"]) for each in unfinished(harness)] == [("conflict", "other")]


def test_identity_is_channel_source_and_id_and_json_compares_by_content(harness):
    def append(body, channel="raw", source="here"):
        accepted = harness.append(Envelope(id="1", channel=channel, type="raw", source=source, body=body))
        return "duplicate" if accepted.repeats else "conflict" if accepted.conflicts else "new"

    assert append(b'{"a":1,"b":[1.0]}') == "new"
    assert append(b'{ "b": [1.00], "a": 1 }') == "duplicate"
    assert append(b'{"a":1,"b":[1.0]}', source="there") == append(b"{}", channel="raw.other") == "new"
    for body in (b'{"a":true,"b":[1.0]}', b"\xff\x00", b"", None):
        assert append(body) == "conflict"


def test_equal_bodies_alone_are_no_duplicate(harness):
    harness.append(Part("a"), Part("a"))
    assert len(harness.claim(name="parts")) == 2


def test_a_key_is_in_one_batch_and_messages_without_one_spread(harness):
    harness.append(*(Job(key, number) for number, key in enumerate(["a", "b", "a", None, None, "a"])))
    batches = {}
    for delivery in harness.claim(size=2, batches=4):
        batches.setdefault(delivery.claim, []).append(int(delivery.id))
    assert sorted(batches.values()) == [[0, 2], [1], [3], [4]]
    assert harness.claim(worker=2) == []


def test_a_retrying_message_holds_its_key_and_no_other(harness):
    harness.append(Job("a", 1), Job("a", 2), Job("b", 3))
    [first] = harness.claim(size=1)
    harness.keep(first, harness.failed(first))
    assert numbers(harness.claim()) == [3]
    assert not harness.has_work()

    harness.advance(RETRY_DELAY)
    assert harness.has_work()
    assert [(each.id, each.attempts) for each in harness.claim()] == [("1", 1), ("2", 0)]
    assert failures(harness) == ["ValueError: no"]


def test_other_keys_get_past_a_long_queue_behind_a_dead_letter(harness):
    harness.append(*(Job("a", number) for number in range(6000)), Job("b", -1))
    [first] = harness.claim(size=1)
    harness.keep(first, harness.dead(first))
    assert numbers(harness.claim() + harness.claim()) == [-1]
    assert not harness.has_work()


def test_held_messages_run_before_later_ones_of_their_key(harness):
    harness.append(*(Job("a", number) for number in range(1, 5)))
    first = harness.claim(size=1)
    assert harness.claim(worker=2) == []  # this claim marks 2, 3 and 4 as held
    harness.finish(first)
    assert harness.claim(size=1, batches=0) == []  # this claim makes only 2 ready
    harness.append(Job("a", 5), Job(None, 6), Job("a", 7), Job("b", 8))
    assert numbers(harness.claim()) == [2, 3, 4, 5, 6, 7, 8]


def test_a_delayed_message_holds_nothing_and_joins_the_end_of_the_queue(harness):
    harness.append(Job("a", 1), delay=60)
    harness.append(Job("a", 2))
    harness.advance(59)
    harness.finish(claimed := harness.claim())
    harness.append(Job("a", 3))
    harness.advance(1)
    assert numbers(claimed + harness.claim()) == [2, 3, 1]


def test_a_claim_is_bounded_in_bytes(harness):
    harness.append(*(Job(None, number, "x" * (MAX_CLAIM_BYTES // 2)) for number in range(2)))
    assert numbers(harness.claim()) == [0]


def test_a_lost_claim_settles_nothing_even_under_the_same_worker(harness):
    harness.append(Job("a", 1), Job("b", 2))
    stale = harness.claim()
    harness.take_over()
    fresh = harness.claim(size=1)

    claimed_again = stale[0]  # so that only its token tells the two claims apart
    for settlement in (
        harness.settlement(stale),
        harness.settlement([claimed_again]),
        harness.settlement(kept=[(claimed_again, harness.failed(claimed_again))]),
    ):
        settlement.outgoing.append(prepare(Part("sent"), "test", {}))
        with pytest.raises(ClaimLost):
            harness.store.commit([settlement])

    assert (bodies(harness, "test.part"), failures(harness), len(unfinished(harness))) == ([], [], 2)
    harness.finish(fresh)


def test_after_a_crash_messages_are_claimed_singly_and_only_one_that_ran_alone_is_blamed(harness):
    harness.append(Job("a", 1), Job("b", 2))
    harness.claim()
    assert harness.take_over(crash="killed") == 2
    assert [(each.id, each.crash_count, each.sole_crash_count) for each in harness.claim()] == [("1", 1, 0)]
    harness.take_over(crash="killed")
    assert [(each.id, each.crash_count, each.sole_crash_count) for each in harness.claim()] == [("1", 2, 1)]
    assert failures(harness) == ["killed"]


def test_a_claim_that_its_worker_never_heard_of_is_released(harness):
    harness.append(Job("a", 1), Job("b", 2))
    [known], _ = harness.claim(size=1), harness.claim(size=1)
    harness.store.workers.release_orphans(1, {known.claim})
    assert [(each.id, each.attempts, each.crash_count) for each in harness.claim()] == [("2", 0, 0)]


@pytest.mark.parametrize("moment", range(4))
def test_a_wait_sees_its_dependency_whenever_that_commits(harness, moment):
    """The dependency commits at one of four moments, each just after the handler failed to find it."""
    moments = iter(range(4))
    arrived = []

    def maybe_arrive():
        if next(moments) == moment:
            harness.handle_part("p")
            harness.wake_waiters()
            arrived.append(True)

    harness.append(Job("a", 1))
    while not arrived:
        [delivery] = harness.claim()
        maybe_arrive()
        harness.keep(delivery, harness.waiting(delivery, "p"))
        maybe_arrive()
    assert [(each.id, each.attempts) for each in harness.claim()] == [("1", 0)]


def test_a_wait_lasts_until_its_own_key_is_handled(harness):
    harness.append(Job("a", 1))
    for _ in range(2):
        [delivery] = harness.claim()
        harness.keep(delivery, harness.waiting(delivery, "p"))
    harness.append(Job("a", 2))
    harness.handle_part("other")
    harness.wake_waiters()
    assert harness.claim() == []

    harness.handle_part("p")
    harness.wake_waiters()
    assert numbers(harness.claim()) == [1, 2]


def test_a_command_waits_for_its_first_handler_and_keeps_its_place(harness):
    harness.append(Job("a", 1), Job("a", 2), to="test.later")
    assert {(each.subscription, each.state) for each in unfinished(harness)} == {(None, "waiting")}

    with closing(Bus("later", harness.url)) as bus:

        @bus.handler(on="test.later")
        def later(job: Job): ...

        harness.ids |= bus.application().start()
    harness.append(Job("a", 3), to="test.later")
    assert numbers(harness.claim(name="later")) == [1, 2, 3]


def test_pruning_takes_only_what_is_finished_and_old_in_small_steps(harness, monkeypatch):
    monkeypatch.setattr(pruning, "STEP", 3)
    harness.append(*(Job(None, number) for number in range(10)))
    dead, retried, *finished = harness.claim(size=9)
    harness.keep(dead, harness.dead(dead))
    harness.keep(retried, harness.failed(retried))
    harness.finish(finished)
    harness.advance(999)
    harness.finish(harness.claim()[:1])
    harness.append(Part("young"), to="test.unheard")
    assert list(harness.store.pruning.prune()) == []

    harness.advance(2)
    assert len(list(harness.store.pruning.prune())) == 4

    assert [body["number"] for body in bodies(harness, "test.job")] == [0, 9]
    assert bodies(harness, "test.unheard") == [{"key": "young"}]
    assert ([each.id for each in dead_letters(harness)], failures(harness)) == (["0"], ["no"])
    assert harness.append(Job(None, 0), Job(None, 1), Job(None, 9)).repeats == [0, 2]
    assert query(harness.url, "select count(*) from postroad.delivery") == [(3,)]


def test_a_delayed_event_is_deduplicated_from_when_it_was_due(harness):
    """The event goes to a broker only when it is due, and the broker then echoes it to its own service."""
    harness.append(Part("a"), id="x", delay=5000)
    harness.advance(5001)
    harness.finish(harness.claim(name="parts"))

    list(harness.store.pruning.prune())
    assert harness.append(Part("a"), id="x").repeats == [0]

    harness.advance(1000)
    list(harness.store.pruning.prune())
    assert harness.append(Part("a"), id="x").repeats == []


@pytest.mark.parametrize("verb", ["wake", "retry", "discard"])
def test_a_batch_that_is_given_back_in_two_commits_keeps_its_order(harness, verb):
    """As a `db` handler settles the batch a1, a2, x, y, a3 when a1 does not succeed."""
    harness.append(Job("a", 1), Job("a", 2), Job("a", 3))
    one, two, three = harness.claim()
    outcome = harness.waiting(one, "p") if verb == "wake" else harness.dead(one)
    outcome.recheck_after = None
    harness.store.commit([harness.settlement(kept=[(one, outcome), (two, released(two))])])
    assert harness.claim(worker=2) == []
    if verb == "wake":
        harness.handle_part("p")
        harness.wake_waiters()
    else:
        harness.fix(verb, one)
    assert harness.claim(worker=2) == []
    harness.keep(three, released(three))
    assert harness.drain(size=10) == ([2, 3] if verb == "discard" else [1, 2, 3])
