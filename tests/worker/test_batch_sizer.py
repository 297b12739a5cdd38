"""How batches are sized, with the times made up."""

import pytest

from postroad.stores.protocol import MAX_BATCH
from postroad.worker.batch_sizer import BatchSizer


def settled_size(sizer, per_call, per_message):
    for _ in range(50):
        sizer.observe(sizer.size, sizer.size, per_call + per_message * sizer.size)
    return sizer.size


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
    assert settled_size(BatchSizer(takes_lists, timeout), per_call, per_message) == size


def test_lists_grow_again_after_every_call_has_become_slow():
    sizer = BatchSizer(takes_lists=True)
    assert settled_size(sizer, 0.001, 0.00001) == MAX_BATCH
    assert settled_size(sizer, 0.2, 0.00001) == MAX_BATCH


def test_batches_grow_with_the_cost_of_a_claim_and_shrink_again():
    def size_after(claim_seconds):
        for _ in range(30):
            sizer.observe_claim(sizer.size, claim_seconds)
            sizer.observe(sizer.size, sizer.size, sizer.size * 0.011)
        return sizer.size

    sizer = BatchSizer()
    assert [size_after(seconds) for seconds in (0.001, 0.1, 0.001)] == [3, 22, 3]
