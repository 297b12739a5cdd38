import random

import pytest

from postroad.core.waits import (
    BrokerWait,
    DeployWait,
    HandlerWait,
    MessageWait,
    PatternWait,
    VersionWait,
    decode_wait,
    end_of_group,
)

FORMAT_1 = {
    "items.listed new york": MessageWait("items.listed", "new york"),
    "#7:start order 1": PatternWait(7, "start", "order 1"),
    "#deploy:orders.place version 3": VersionWait("orders.place", 3),
    "#code:a deploy that takes orders.place": DeployWait("orders.place"),
    "#7:the broker to take orders.place": BrokerWait(7, "orders.place"),
    "orders.place": HandlerWait("orders.place"),
}


@pytest.mark.parametrize(("text", "wait"), FORMAT_1.items())
def test_waits_keep_their_stored_spelling(text, wait):
    assert wait.encode() == text
    assert decode_wait(text) == wait


def test_any_key_comes_back_and_a_scan_skips_no_channel():
    dice = random.Random(1)
    pieces = ["", " ", "#", ":", "\n", "a", " version 2", "the broker to take a", "\U0010ffff", "é"]
    for _ in range(2000):
        key = "".join(dice.choices(pieces, k=3))
        for wait in MessageWait("orders", key), PatternWait(3, "start", key):
            assert decode_wait(wait.encode()) == wait
            assert wait.encode() <= end_of_group(wait) < "orders.place"
