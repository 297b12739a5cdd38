"""Whose turn it is: keys, tenants, priorities, re-checks and delayed messages."""

from collections import Counter
from contextlib import closing

import pytest

from postroad.core.messages.outgoing import prepare
from postroad.stores.queues.scheduling import (
    AGING_INTERVAL,
    AGING_SECONDS,
    HOT_WINDOW,
    INDEXING_STEP,
    TIMERS_STEP,
)
from postroad.worker import failure_policy
from tests.stores.rig import Job, Rig, numbers
from tests.support.database import query


def jobs(count, first=0, key=None):
    return [Job(key, number) for number in range(first, first + count)]


@pytest.mark.parametrize("hot_keys", [1, 20])
def test_a_new_key_does_not_wait_for_the_backlog_of_others(harness, hot_keys):
    harness.append(*(Job(f"hot{number % hot_keys}", number) for number in range(8000)))
    harness.append(Job("new", -1))
    handled = harness.drain(size=20, most=200)
    assert -1 in handled
    handled.remove(-1)
    for key in range(hot_keys):
        of_key = [number for number in handled if number % hot_keys == key]
        assert of_key == list(range(key, 8000, hot_keys))[: len(of_key)]


def test_keys_with_backlogs_take_turns(harness):
    harness.append(*jobs(2000, key="a"), *jobs(2000, 2000, "b"))
    handled = harness.drain(size=10, most=400)
    assert 150 <= sum(number < 2000 for number in handled) <= 250


def test_a_short_queue_keeps_the_order_in_which_it_was_sent(harness):
    harness.append(*(Job("abc"[number % 3], number) for number in range(30)))
    assert harness.drain(size=4) == list(range(30))


def test_waits_that_are_due_for_another_look_take_turns_with_new_messages(harness):
    harness.append(*jobs(3000))
    for _ in range(6):
        claimed = harness.claim(size=1000) + harness.claim(size=1000, batches=0)
        kept = [(each, harness.waiting(each, "p")) for each in claimed]
        harness.store.commit([harness.settlement(kept=kept)])
    harness.advance(60)
    harness.append(Job(None, -1))
    assert -1 in harness.drain(most=6)


def test_tenants_are_served_in_turn(harness):
    harness.append(*jobs(300), tenant="large")
    harness.append(*jobs(3, 1000), tenant="small")
    harness.append(*jobs(3, 2000))
    assert harness.drain(most=10) == [0, 1000, 2000, 1, 1001, 2001, 2, 1002, 2002, 3]


def test_one_large_claim_has_its_tenants_in_turn(harness):
    harness.append(*jobs(300), tenant="large")
    harness.append(*jobs(2, 1000), tenant="small")
    assert numbers(harness.claim(size=6)) == [0, 1000, 1, 1001, 2, 3]


def test_a_tenant_with_a_hot_key_gets_no_more_than_its_share(harness):
    harness.append(*jobs(HOT_WINDOW, key="a"), tenant="one")
    harness.append(*jobs(HOT_WINDOW, 5000), tenant="two")
    handled = harness.drain(size=20, most=400)
    assert 150 <= sum(number >= 5000 for number in handled) <= 300


def test_thousands_of_tenants_each_get_a_turn_before_any_gets_two(harness):
    messages = [
        prepare(Job(None, number), "test", {"tenant": f"t{number % 2000}"}) for number in range(20_000)
    ]
    harness.store.append([messages])
    handled = harness.drain(size=1000, most=16_000)
    assert len({number % 2000 for number in handled}) > 1900


def test_a_key_keeps_its_order_across_tenants(harness):
    harness.append(*jobs(5), Job("a", 5), tenant="one")
    harness.append(Job("a", 6), Job(None, 7), tenant="two")
    handled = harness.drain()
    assert sorted(handled) == list(range(8))
    assert handled.index(7) < handled.index(5) < handled.index(6)


def test_a_tenants_concurrency_holds_across_workers(store_url):
    with closing(Rig(store_url, tenant_concurrency=2)) as harness:
        harness.append(*jobs(50), tenant="large")
        harness.append(*jobs(1, 100), tenant="small")
        first = harness.claim(size=1, batches=8)
        assert sorted(numbers(first)) == [0, 1, 100]
        assert harness.claim(size=1, batches=8, worker=2) == []
        harness.finish(first[:1])
        assert numbers(harness.claim(size=1, batches=8, worker=2)) == [2]


def test_a_tenants_rate_holds_across_workers_and_priorities_and_delays_no_other(store_url):
    with closing(Rig(store_url, tenant_rate=2)) as harness:
        harness.append(*jobs(50), tenant="large")
        harness.append(*jobs(50, 100), tenant="large", priority=-1)
        harness.append(*jobs(50, 200), tenant="other")
        runs = Counter()
        for _ in range(20):
            for worker in (1, 2, 1):
                runs.update(each.tenant for each in harness.claim(batches=4, worker=worker))
            harness.advance(0.25)
        assert runs == {"large": 10, "other": 10}
        harness.append(Job(None, 300), tenant="new")
        assert 300 in numbers(harness.claim())


def test_a_message_that_did_not_run_costs_its_tenant_no_rate(store_url):
    with closing(Rig(store_url, tenant_rate=0.1)) as harness:
        harness.append(*jobs(2), tenant="one")
        [first] = harness.claim()
        assert harness.claim() == []
        settlement = harness.settlement([first])
        settlement.statistics.refund("one")
        harness.store.commit([settlement])
        assert numbers(harness.claim()) == [1]


def test_higher_priorities_go_first(harness):
    for number, priority in enumerate([0, -100, 100, 1, 0, 100]):
        harness.append(Job(None, number), priority=priority)
    assert harness.drain() == [2, 5, 3, 0, 4, 1]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_an_urgent_message_lifts_the_earlier_ones_of_its_key_and_no_later_one(harness, size):
    harness.append(*jobs(5, 100), *jobs(5, key="a"), priority=-1)
    harness.append(Job("a", 5), priority=10)
    harness.append(Job("a", 6), priority=-1)
    harness.append(Job("b", 7))
    handled = harness.drain(size)
    assert handled[:7] == [0, 1, 2, 3, 4, 5, 7]
    assert sorted(handled[7:]) == [6, *range(100, 105)]


def test_an_urgent_message_finds_its_key_in_a_backlog_that_takes_several_claims_to_index(harness):
    count = INDEXING_STEP + 500
    harness.append(*(Job(str(number), number) for number in range(count)))
    harness.append(Job(str(count - 1), -1), priority=1)
    assert harness.drain(size=10, most=3)[:3] == [count - 1, -1, 0]


def test_an_urgent_message_waits_behind_a_retry_of_its_key_and_then_lifts_it(harness):
    harness.append(Job("a", 1))
    [first] = harness.claim()
    harness.keep(first, harness.failed(first))
    harness.append(Job("a", 2), priority=10)
    assert harness.claim() == []
    harness.append(*jobs(5, 100), priority=5)
    harness.advance(60)
    assert harness.drain(most=3) == [1, 2, 100]


def test_lower_priorities_get_a_share_once_they_have_waited(harness):
    harness.append(*jobs(100), priority=10)
    harness.append(*jobs(10, 1000))
    harness.append(*jobs(10, 2000), priority=-10)
    assert harness.drain(most=20) == list(range(20))
    harness.advance(AGING_SECONDS + 1)
    handled = harness.drain(most=4 * AGING_INTERVAL)
    assert [number for number in handled if number >= 1000] == [1000, 2000, 1001, 2001]


def test_a_delayed_message_takes_its_place_when_it_is_due_though_no_worker_is_there(harness):
    for number, delay in [(5, 4.5), (2, 1.7), (1, 1), (7, 6)]:
        harness.append(Job("a", number), delay=delay)
    for number in (0, 3, 4, 6):  # at 0, 2, 4 and 6 seconds
        harness.append(Job("a", number))
        harness.advance(2)
    assert harness.drain(size=3) == [0, 1, 2, 3, 4, 5, 7, 6]


def test_a_flood_of_delayed_messages_is_not_overtaken(harness):
    count = 2 * TIMERS_STEP + 5
    harness.append(*jobs(count, key="a"), delay=1)
    harness.advance(3)
    harness.append(Job("a", count), priority=1)
    assert harness.drain(size=1000) == list(range(count + 1))


def test_dead_letters_that_came_due_together_are_all_listed(harness):
    harness.append(*jobs(5), delay=1)
    harness.advance(2)
    harness.store.commit([harness.settlement(kept=[(each, harness.dead(each)) for each in harness.claim()])])
    listed, past = [], None
    with harness.store.admin.reader() as reader:
        while page := reader.dead_letters.page(
            harness.ids["jobs"], "failed", 2, newest_first=False, past=past
        ):
            listed, past = listed + page, (page[-1].position, page[-1].tiebreak)
    assert len(listed) == 5


@pytest.mark.parametrize("limit", ["rate", "tenant_rate"])
def test_a_rate_goes_on_after_the_clock_steps_back(store_url, limit):
    with closing(Rig(store_url, **{limit: 1})) as harness:
        harness.append(*jobs(5))
        assert harness.drain() == [0]
        harness.advance(-3600)
        assert harness.has_work()
        assert harness.claim() == []
        harness.advance(1)
        assert harness.drain() == [1]


def test_a_released_message_goes_before_later_ones(harness):
    harness.append(*jobs(3))
    [first] = harness.claim(size=1)
    harness.keep(first, failure_policy.released(first))
    assert harness.drain() == [0, 1, 2]


def test_a_retried_letter_of_a_running_key_does_not_stop_other_keys(harness):
    harness.append(*(Job("a", n) for n in range(20)))
    letters = harness.claim()
    harness.store.commit([harness.settlement(kept=[(e, harness.dead(e, holds=False)) for e in letters])])
    harness.append(Job("a", 50))
    assert numbers(harness.claim()) == [50]
    harness.fix("retry", *letters)
    harness.append(Job("b", 100))
    assert [n for _ in range(20) for n in numbers(harness.claim(size=1, batches=15, worker=2))] == [100]


def test_a_trickle_of_urgent_messages_does_not_starve_the_rest(harness):
    harness.append(*(Job(None, n) for n in range(10)))
    handled = []
    for n in range(1000, 1060):
        harness.append(Job(None, n), priority=5)
        claimed = harness.claim(size=100)
        harness.finish(claimed)
        handled += numbers(claimed)
        harness.advance(1)
    assert 0 in handled


@pytest.mark.parametrize("rate", [None, 1000])
def test_a_new_tenant_rate_applies_at_once(store_url, rate):
    with closing(Rig(store_url, tenant_rate=1 / 3600)) as harness:
        harness.append(Job(None, 1), Job(None, 2), tenant="t")
        assert harness.drain() == [1]
        query(store_url, "update postroad.subscription set tenant_rate = ? where name = 'jobs'", rate)
        harness.advance(60)
        assert harness.drain() == [2]
