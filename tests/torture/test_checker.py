"""The checker, on small records whose right verdict is known."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torture import CHECKOUT, faults
from torture.checker import Sent, expected_effects, read_record, verify
from torture.workload import Workload

A1, A2, A3, B1 = ("entry", "a", 1, 10), ("entry", "a", 2, 20), ("entry", "a", 3, 30), ("entry", "b", 1, 40)
ALL = [Sent([A1, A2, B1], "accepted")]
DOUBT = [Sent([A1, A2], "in doubt"), Sent([A3], "accepted")]
LINES = [Sent([("line", "g", 1, 5)], "accepted"), Sent([("line", "g", 2, 6)], "accepted")]
ORDER = [Sent([("order", "o", 1, 5)], "accepted")]


@pytest.mark.parametrize(
    ("record", "effects", "found"),
    [
        (ALL, [B1, A1, A2], {}),
        (ALL, [A1, B1], {"lost": 1}),
        (ALL, [A1, A2, B1, A1], {"doubled": 1}),
        (ALL, [A2, A1, B1], {"reordered": 1}),
        (ALL, [A1, A2, ("entry", "b", 1, 41)], {"wrong": 1}),
        (ALL, [A1, A2, B1, A3], {"wrong": 1}),
        ([Sent([A1], "rolled back")], [A1], {"wrong": 1}),
        (DOUBT, [A3], {}),
        (DOUBT, [A3, A1, A2], {}),
        (DOUBT, [A1, A3], {"lost": 1}),
        (DOUBT, [A1, A2, A2, A3], {"doubled": 1}),
        (LINES, [("total", "g", 1, 11)], {}),
        (LINES, [("total", "g", 1, 5)], {"wrong": 1}),
        (ORDER, [("charge", "o", 1, 5), ("shipment", "o", 1, 5)], {}),
        (ORDER, [("charge", "o", 1, 5), ("timeout", "o", 1, 0)], {"lost": 1, "wrong": 1}),
    ],
)
def test_verdicts(record, effects, found):
    assert verify(record, effects, {}, []).counts == found


def test_what_is_still_in_the_store_is_stuck_and_not_lost():
    assert verify(ALL, [A1], {}, [("a", "held")]).counts == {"stuck": 1, "lost": 1}


@pytest.mark.parametrize(
    ("balances", "wrong"), [({"a": 5}, 0), ({"a": 10}, 1), ({}, 1), ({"a": 5, "b": 1}, 1)]
)
def test_a_balance_is_the_sum_of_its_payments(balances, wrong):
    payment = ("payment", "a", 1, 5)
    assert verify([Sent([payment], "accepted")], [payment], balances, []).counts.total() == wrong


def test_a_send_with_no_answer_on_record_is_in_doubt(tmp_path):
    (tmp_path / "sent-a.jsonl").write_text('[["entry", "a", 1, 5]]\n"accepted"\n[["entry", "a", 2, 5]]\n')
    assert [sent.answer for sent in read_record(tmp_path)] == ["accepted", "in doubt"]


@given(st.integers(0, 99), st.data())
def test_any_one_effect_that_is_dropped_or_duplicated_is_found(seed, data):
    record = [
        Sent([each[:4] for each in batch.messages], "rolled back" if batch.mode == "rollback" else "accepted")
        for batch in Workload(str(seed), "a", 60).batches()
    ]
    effects = [(*name, cents) for name, cents in expected_effects(record).items()]
    at = data.draw(st.integers(0, len(effects) - 1))

    def found(rows):
        accounts = {key for kind, key, *_ in rows if kind == "payment"}
        balances = {key: sum(row[3] for row in rows if row[1] == key) for key in accounts}
        return verify(record, rows, balances, []).counts

    assert found(effects) == {}
    assert found(effects[:at] + effects[at + 1 :]) == {"lost": 1}
    assert found([*effects, effects[at]]) == {"doubled": 1}


def test_a_seed_fixes_the_workload_and_the_faults():
    def campaign(seed):
        return list(Workload(seed, "a", 200).batches()), faults.schedule("kafka", seed, 12, 60)

    assert campaign("1") == campaign("1") != campaign("2")
    assert {each.fault for each in campaign("1")[1]} == set(faults.WEIGHTS["kafka"])


def test_the_checker_imports_nothing_of_postroad():
    script = "import sys, torture.checker; sys.exit('postroad' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)
