"""How batches are sized, with the times made up."""

import pytest

from postroad.engine.pace import MAX_BATCH, Pace


def settled_size(pace, per_call, per_message):
    for _ in range(50):
        pace.observe(pace.size, pace.size, per_call + per_message * pace.size)
    return pace.size


@pytest.mark.parametrize(
    ("takes_lists", "timeout", "per_call", "per_message", "size"),
    [
        (True, None, 0.2, 0.00001, MAX_BATCH),
        (True, None, 0, 1, 2),
        (True, 3, 0, 1, 1),
        (False, None, 0, 1, 1),
    ],
)
def test_lists_grow_only_while_that_pays(takes_lists, timeout, per_call, per_message, size):
    assert settled_size(Pace(takes_lists, timeout), per_call, per_message) == size


def test_lists_grow_again_after_every_call_has_become_slow():
    pace = Pace(takes_lists=True)
    assert settled_size(pace, 0.001, 0.00001) == MAX_BATCH
    assert settled_size(pace, 0.2, 0.00001) == MAX_BATCH


def test_batches_grow_with_the_cost_of_a_claim_and_shrink_again():
    def size_after(claim_seconds):
        for _ in range(30):
            pace.note_claim(pace.size, claim_seconds)
            pace.observe(pace.size, pace.size, pace.size * 0.011)
        return pace.size

    pace = Pace()
    assert [size_after(seconds) for seconds in (0.001, 0.1, 0.001)] == [3, 22, 3]
