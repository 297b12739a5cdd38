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
