"""The checker, on small records whose right verdict is known."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torture import CHECKOUT, faults
from torture.checker import Verdict, books, runs, ticks
from torture.checker.books import Effect, Expectation
from torture.checker.logs import Disturbance, Run, Sent, read_sent
from torture.workload import Message, Workload, floods

A1, A2, A3, B1 = ("entry", "a", 1, 10), ("entry", "a", 2, 20), ("entry", "a", 3, 30), ("entry", "b", 1, 40)
OF_ACME, REMINDER, TRIP = ("entry", "a", 1, 10, "acme"), ("reminder", "r", 1, 5), ("trip", "t", 1, 5)
ROOM_1, ROOM_2, RELEASE = ("reserve", "t", 1, 5), ("reserve", "t", 2, 5), ("release", "t", 1, 5)


def sent(answer, *messages):
    return [Sent([Message(*each) for each in messages], answer)]


def findings(check, *arguments):
    check(verdict := Verdict(), *arguments)
    return verdict.counts


ALL = sent("accepted", A1, A2, B1)
DOUBT = sent("in doubt", A1, A2) + sent("accepted", A3)
LINES = sent("accepted", ("line", "g", 1, 5)) + sent("accepted", ("line", "g", 2, 6))
ORDER = sent("accepted", ("order", "o", 1, 5))
CANCELLED_TRIP = sent("accepted", TRIP) + sent("cancelled", TRIP)


@pytest.mark.parametrize(
    ("record", "effects", "found"),
    [
        (ALL, [B1, A1, A2], {}),
        (ALL, [A1, B1], {"lost": 1}),
        (ALL, [A1, A2, B1, A1], {"doubled": 1}),
        (ALL, [A2, A1, B1], {"reordered": 1}),
        (ALL, [A1, A2, ("entry", "b", 1, 41)], {"wrong": 1}),
        (ALL, [A1, A2, B1, A3], {"wrong": 1}),
        (sent("rolled back", A1), [A1], {"wrong": 1}),
        (DOUBT, [A3], {}),
        (DOUBT, [A3, A1, A2], {}),
        (DOUBT, [A1, A3], {"lost": 1}),
        (DOUBT, [A1, A2, A2, A3], {"doubled": 1}),
        (LINES, [("total", "g", 1, 11)], {}),
        (LINES, [("total", "g", 1, 5)], {"wrong": 1}),
        (ORDER, [("charge", "o", 1, 5), ("shipment", "o", 1, 5)], {}),
        (ORDER, [("charge", "o", 1, 5), ("timeout", "o", 1, 0)], {"lost": 1, "wrong": 1}),
        (sent("accepted", OF_ACME), [(*OF_ACME, "acme")], {}),
        (sent("accepted", OF_ACME), [(*OF_ACME, "acme globex")], {"leaked": 1}),
        (sent("accepted", OF_ACME), [A1], {"leaked": 1}),
        (sent("accepted", A1), [(*A1, "", "acme")], {"leaked": 1}),
        (sent("accepted", REMINDER) + sent("cancelled", REMINDER), [], {}),
        (sent("accepted", REMINDER) + sent("cancelled", REMINDER), [REMINDER], {"wrong": 1}),
        (sent("accepted", REMINDER) + sent("too late", REMINDER), [], {"lost": 1}),
        (sent("accepted", REMINDER) + sent("maybe cancelled", REMINDER), [], {}),
        (sent("accepted", REMINDER) + sent("maybe cancelled", REMINDER), [REMINDER], {}),
        (sent("accepted", TRIP, ("confirmation", "t", 1, 5)), [ROOM_1, ROOM_2, ("booking", "t", 1, 10)], {}),
        (CANCELLED_TRIP, [], {}),
        (CANCELLED_TRIP, [RELEASE], {}),
        (CANCELLED_TRIP, [ROOM_1, RELEASE], {}),
        (CANCELLED_TRIP, [ROOM_1, ROOM_2], {"lost": 1}),
    ],
)
def test_verdicts(record, effects, found):
    assert findings(books.verify, record, [Effect(*each) for each in effects], []) == found


def test_what_is_still_in_the_store_is_stuck_and_not_lost():
    assert findings(books.verify, ALL, [Effect(*A1)], [("a", "held")]) == {"stuck": 1, "lost": 1}


@pytest.mark.parametrize(
    ("balances", "wrong"),
    [({"a": 3, "b": 2}, 0), ({"a": 5, "b": 2}, 1), ({}, 2), ({"a": 3, "b": 2, "c": 1}, 1)],
)
def test_a_balance_is_the_sum_of_its_payments_and_transfers(balances, wrong):
    payments, transfers = [Effect("payment", "a", 1, 5)], [("a", 1, 2, "b")]
    assert findings(books.verify_balances, payments, transfers, balances).total() == wrong


@pytest.mark.parametrize(
    ("kind", "times", "disturbances", "extra"),
    [
        ("payment", [1], [], 0),
        ("payment", [1, 5], [], 1),
        ("payment", [1, 5], [(2, 3, "bank-1")], 0),
        ("payment", [1, 5], [(0, 2, None)], 0),
        ("payment", [1, 5], [(2, 3, "bank-2")], 1),
        ("payment", [1, 5], [(6, 7, None)], 1),
        ("payment", [1, 5, 6], [(2, 3, None)], 1),
        ("click", [1, 2], [], 0),
        ("click", [1, 2, 3], [], 1),
        ("click", [1, 2, 5, 6], [(3, 4, None)], 0),
    ],
)
def test_a_rerun_needs_a_fault_on_its_service_or_a_shared_transaction(kind, times, disturbances, extra):
    ran = [Run(at, "bank-1", (kind, "a", 1)) for at in times]
    assert (
        findings(runs.verify, ran, [Disturbance(*each) for each in disturbances], False)["extra runs"]
        == extra
    )


@pytest.mark.parametrize(("frozen", "extra"), [("bank-1", 0), ("shop-3", 1)])
def test_a_thawed_worker_may_start_a_run_that_another_has_taken_over(frozen, extra):
    ran = [Run(3, "bank-2", ("payment", "a", 1)), Run(5, "bank-1", ("payment", "a", 1))]
    assert findings(runs.verify, ran, [Disturbance(0, 6, frozen)], False)["extra runs"] == extra


@pytest.mark.parametrize(
    ("place", "disturbances", "starved"),
    [(5, [], 0), (6, [], 1), (6, [(2, 3, None)], 0), (6, [(0, 9, None)], 1)],
)
def test_a_quiet_message_must_not_wait_for_a_flood(place, disturbances, starved):
    [(messages, *_)] = floods(10, size=10)
    *effects, quiet = (Effect(*each[:5]) for each in messages)
    effects.insert(place, quiet)
    arguments = (
        [Sent(messages, "accepted", 1)],
        effects,
        {quiet.name: 4},
        [Disturbance(*d) for d in disturbances],
    )
    assert findings(runs.verify_fairness, *arguments)["starved"] == starved


@pytest.mark.parametrize(
    ("ticked", "found"),
    [
        ([(2, 1), (4, 2), (6, 3)], {}),
        ([(2, 1), (6, 2)], {"missed ticks": 1}),
        ([(2, 1), (4, 2)], {"missed ticks": 1}),
        ([(2, 1), (4, 2), (4, 3), (6, 4)], {"doubled": 1}),
        ([(2, 1), (6, 2), (4, 3)], {"reordered": 1}),
        ([(2, 1), (4, 2), (6, 2)], {"wrong": 1}),
    ],
)
def test_each_tick_comes_once_with_the_cursor_of_the_one_before(ticked, found):
    assert findings(ticks.verify, ticked, 1, 7) == found


def test_a_send_with_no_answer_on_record_is_in_doubt(tmp_path):
    lines = '[1, [["entry", "a", 1, 5]]]\n"accepted"\n[2, [["entry", "a", 2, 5]]]\n'
    (tmp_path / "sent-a.jsonl").write_text(lines)
    assert [each.answer for each in read_sent(tmp_path)] == ["accepted", "in doubt"]


@given(st.integers(0, 99), st.data())
def test_any_one_effect_that_is_dropped_duplicated_or_given_to_another_tenant_is_found(seed, data):
    answers = {"rollback": "rolled back", "cancel": "cancelled"}
    batches = Workload(str(seed), "a", 60).batches()
    record = [Sent(batch.messages, answers.get(batch.mode, "accepted")) for batch in batches]
    effects = list(Expectation(record, set()).effects.values())
    at = data.draw(st.integers(0, len(effects) - 1))
    before, chosen, after = effects[:at], effects[at], effects[at + 1 :]

    assert findings(books.verify, record, effects, []) == {}
    assert findings(books.verify, record, before + after, []) == {"lost": 1}
    assert findings(books.verify, record, [*effects, chosen], []) == {"doubled": 1}
    assert findings(books.verify, record, [*before, chosen._replace(visible="x"), *after], []) == {
        "leaked": 1
    }


def test_a_seed_fixes_the_workload_and_the_faults():
    def campaign(seed):
        return list(Workload(seed, "a", 200).batches()), faults.schedule("kafka", seed, 16, 60)

    assert campaign("1") == campaign("1") != campaign("2")
    assert {each.fault for each in campaign("1")[1]} == set(faults.WEIGHTS["kafka"])


def test_the_checker_imports_nothing_of_postroad():
    script = "import sys, torture.checker; sys.exit('postroad' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)
