"""What every store must do alike."""

from contextlib import closing

import pytest

from postroad import Bus, Envelope
from postroad.core.errors import ClaimLost
from postroad.core.messages.outgoing import prepare
from postroad.stores.log import pruning
from postroad.stores.protocol import MAX_CLAIM_BYTES
from tests.stores.rig import RETRY_PAUSE, Job, Part, numbers
from tests.support.database import query
from tests.support.records import bodies, dead_letters, failures, unfinished


def test_a_repeat_is_dropped_and_another_body_is_one_conflict_that_holds_nothing(rig):
    accepted = rig.append(Job("a", 1), Job("a", 1), Job("a", 1, "other"), Job("a", 1, "other"), Job("a", 2))
    assert (accepted.repeats, accepted.conflicts) == ([1], [2, 3])
    claimed = rig.claim()
    assert numbers(claimed) == [1, 2]
    rig.finish(claimed)

    assert rig.append(Job("a", 1)).repeats == [0]
    assert [(each.reason, each.body["note"]) for each in unfinished(rig)] == [("conflict", "other")]


def test_identity_is_channel_source_and_id_and_json_compares_by_content(rig):
    def append(body, channel="raw", source="here"):
        accepted = rig.append(Envelope(id="1", channel=channel, type="raw", source=source, body=body))
        return "repeat" if accepted.repeats else "conflict" if accepted.conflicts else "new"

    assert append(b'{"a":1,"b":[1.0]}') == "new"
    assert append(b'{ "b": [1.00], "a": 1 }') == "repeat"
    assert append(b'{"a":1,"b":[1.0]}', source="there") == append(b"{}", channel="raw.other") == "new"
    for body in (b'{"a":true,"b":[1.0]}', b"\xff\x00", b"", None):
        assert append(body) == "conflict"


def test_equal_bodies_alone_are_no_repeat(rig):
    rig.append(Part("a"), Part("a"))
    assert len(rig.claim(name="parts")) == 2


def test_a_key_is_in_one_batch_and_messages_without_one_spread(rig):
    rig.append(*(Job(key, number) for number, key in enumerate(["a", "b", "a", None, None, "a"])))
    batches = {}
    for delivery in rig.claim(size=2, lanes=4):
        batches.setdefault(delivery.claim, []).append(int(delivery.id))
    assert sorted(batches.values()) == [[0, 2], [1], [3], [4]]
    assert rig.claim(worker=2) == []


def test_a_retrying_message_holds_its_key_and_no_other(rig):
    rig.append(Job("a", 1), Job("a", 2), Job("b", 3))
    [first] = rig.claim(size=1)
    rig.keep(first, rig.failed(first))
    assert numbers(rig.claim()) == [3]
    assert not rig.has_work()

    rig.advance(RETRY_PAUSE)
    assert rig.has_work()
    assert [(each.id, each.attempts) for each in rig.claim()] == [("1", 1), ("2", 0)]
    assert failures(rig) == ["ValueError: no"]


def test_other_keys_get_past_a_long_queue_behind_a_dead_letter(rig):
    rig.append(*(Job("a", number) for number in range(6000)), Job("b", -1))
    [first] = rig.claim(size=1)
    rig.keep(first, rig.dead(first))
    assert numbers(rig.claim() + rig.claim()) == [-1]
    assert not rig.has_work()


def test_a_run_of_one_key_is_cut_where_a_held_message_lies(rig):
    rig.append(*(Job("a", number) for number in range(1, 5)))
    first = rig.claim(size=1)
    assert rig.claim(worker=2) == []  # which holds 2, 3 and 4
    rig.finish(first)
    assert rig.claim(size=1, lanes=0) == []  # which readies 2 alone
    rig.append(Job("a", 5), Job(None, 6), Job("a", 7), Job("b", 8))
    second = rig.claim()
    assert numbers(second) == [2, 6, 8]
    rig.finish(second)
    assert numbers(rig.claim()) == [3, 4, 5, 7]


def test_a_delayed_message_holds_nothing_and_joins_the_end_of_the_line(rig):
    rig.append(Job("a", 1), delay=60)
    rig.append(Job("a", 2))
    rig.advance(59)
    rig.finish(claimed := rig.claim())
    rig.append(Job("a", 3))
    rig.advance(1)
    assert numbers(claimed + rig.claim()) == [2, 3, 1]


def test_a_claim_is_bounded_in_bytes(rig):
    rig.append(*(Job(None, number, "x" * (MAX_CLAIM_BYTES // 2)) for number in range(2)))
    assert numbers(rig.claim()) == [0]


def test_a_lost_claim_settles_nothing_even_under_the_same_worker(rig):
    rig.append(Job("a", 1), Job("b", 2))
    stale = rig.claim()
    rig.take_over()
    fresh = rig.claim(size=1)

    claimed_again = stale[0]  # so that only its token tells the two claims apart
    for settlement in (
        rig.settlement(stale),
        rig.settlement([claimed_again]),
        rig.settlement(kept=[(claimed_again, rig.failed(claimed_again))]),
    ):
        settlement.outgoing.append(prepare(Part("sent"), "rig", {}))
        with pytest.raises(ClaimLost):
            rig.store.commit([settlement])

    assert (bodies(rig, "rig.part"), failures(rig), len(unfinished(rig))) == ([], [], 2)
    rig.finish(fresh)


def test_suspects_are_claimed_one_by_one_and_only_a_lone_one_is_blamed(rig):
    rig.append(Job("a", 1), Job("b", 2))
    rig.claim()
    assert rig.take_over(crash="killed") == 2
    assert [(each.id, each.crash_count, each.sole_crash_count) for each in rig.claim()] == [("1", 1, 0)]
    rig.take_over(crash="killed")
    assert [(each.id, each.crash_count, each.sole_crash_count) for each in rig.claim()] == [("1", 2, 1)]
    assert failures(rig) == ["killed"]


def test_a_claim_that_its_worker_never_heard_of_is_released(rig):
    rig.append(Job("a", 1), Job("b", 2))
    [known], _ = rig.claim(size=1), rig.claim(size=1)
    rig.store.workers.release_strays(1, {known.claim})
    assert [(each.id, each.attempts, each.crash_count) for each in rig.claim()] == [("2", 0, 0)]


@pytest.mark.parametrize("moment", range(4))
def test_a_wait_sees_its_dependency_whenever_that_commits(rig, moment):
    """The dependency commits at one of four moments, each just after the handler has looked in vain."""
    moments = iter(range(4))
    arrived = []

    def maybe_arrive():
        if next(moments) == moment:
            rig.handle_part("p")
            rig.read_parts_notes()
            arrived.append(True)

    rig.append(Job("a", 1))
    while not arrived:
        [delivery] = rig.claim()
        maybe_arrive()
        rig.keep(delivery, rig.waiting(delivery, "p"))
        maybe_arrive()
    assert [(each.id, each.attempts) for each in rig.claim()] == [("1", 0)]


def test_a_wait_rests_until_its_own_key_is_handled(rig):
    rig.append(Job("a", 1))
    for _ in range(2):
        [delivery] = rig.claim()
        rig.keep(delivery, rig.waiting(delivery, "p"))
    rig.append(Job("a", 2))
    rig.handle_part("other")
    rig.read_parts_notes()
    assert rig.claim() == []

    rig.handle_part("p")
    rig.read_parts_notes()
    assert numbers(rig.claim()) == [1, 2]


def test_a_command_waits_for_its_first_handler_and_keeps_its_place(rig):
    rig.append(Job("a", 1), Job("a", 2), to="rig.later")
    assert {(each.subscription, each.state) for each in unfinished(rig)} == {(None, "waiting")}

    with closing(Bus("later", rig.url)) as bus:

        @bus.handler(on="rig.later")
        def later(job: Job): ...

        rig.ids |= bus.application().start()
    rig.append(Job("a", 3), to="rig.later")
    assert numbers(rig.claim(name="later")) == [1, 2, 3]


def test_pruning_takes_only_what_is_finished_and_old_in_small_steps(rig, monkeypatch):
    monkeypatch.setattr(pruning, "STEP", 3)
    rig.append(*(Job(None, number) for number in range(10)))
    dead, retried, *finished = rig.claim(size=9)
    rig.keep(dead, rig.dead(dead))
    rig.keep(retried, rig.failed(retried))
    rig.finish(finished)
    rig.advance(999)
    rig.finish(rig.claim(size=1))
    rig.append(Part("young"), to="rig.unheard")
    assert list(rig.store.pruning.prune()) == []

    rig.advance(2)
    assert len(list(rig.store.pruning.prune())) == 4

    assert [body["number"] for body in bodies(rig, "rig.job")] == [0, 9]
    assert bodies(rig, "rig.unheard") == [{"key": "young"}]
    assert ([each.id for each in dead_letters(rig)], failures(rig)) == (["0"], ["no"])
    assert rig.append(Job(None, 0), Job(None, 1), Job(None, 9)).repeats == [0, 2]
    assert query(rig.url, "select count(*) from postroad.delivery") == [(3,)]


def test_a_delayed_event_is_remembered_from_when_it_was_due(rig):
    """It leaves for a broker only then, and its own service gets it back."""
    rig.append(Part("a"), id="x", delay=5000)
    rig.advance(5001)
    rig.finish(rig.claim(name="parts"))

    list(rig.store.pruning.prune())
    assert rig.append(Part("a"), id="x").repeats == [0]

    rig.advance(1000)
    list(rig.store.pruning.prune())
    assert rig.append(Part("a"), id="x").repeats == []
