"""Real workers, killed at random."""

import os
import random
import signal
from contextlib import suppress

from tests.support.openings import openings
from tests.support.waiting import eventually

ROUNDS, KEYS = 5, 3


def results(project, what):
    by_key = {}
    for key, value in project.query("select key, value from result where what = ? order by id", what):
        by_key.setdefault(key, []).append(value)
    return by_key


def test_flows_stay_exact_under_random_kills(project):
    app, chance = project.load("tests.patterns.apps.flows"), random.Random(1)
    project.query("create table result (id integer primary key autoincrement, what text, key int, value int)")
    service = project.start("--workers", 3, "--max-connections", 8).ready(3)
    orders = [app.Order(id, chance.randrange(20) if id else 0) for id in range(ROUNDS * KEYS)]

    killed = set()
    for round in range(ROUNDS):
        work = [
            *orders[round::ROUNDS],
            *(app.Visit(site) for site in range(KEYS) for _ in range(20)),
            *(app.Change(order, 10 * round + n) for order in range(KEYS) for n in range(1, 11)),
        ]
        chance.shuffle(work)
        app.bus.send_many(work)
        busy = eventually(
            lambda: (
                project.query("select pid from postroad.worker w, postroad.delivery d where d.worker = w.id")
                or (is_idle(project) and [(pid,) for pid in service.workers()])
            )
        )
        with suppress(ProcessLookupError):
            if (pid := chance.choice(busy)[0]) in service.workers():
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
        if round % 2:
            eventually(lambda: is_idle(project), 120)

    eventually(lambda: is_idle(project), 120)
    assert killed
    assert results(project, "total") == {
        order.id: [sum(n * n for n in range(order.lines + 1))] for order in orders
    }
    assert results(project, "change") == {key: list(range(1, 10 * ROUNDS + 1)) for key in range(KEYS)}
    assert results(project, "count") == {key: list(range(1, 20 * ROUNDS + 1)) for key in range(KEYS)}
    assert [each["state"] for each in openings(project.url)] == [{"count": 20 * ROUNDS}] * KEYS
    assert project.query("select count(*) from postroad.delivery") == [(KEYS,)]  # a timer for each instance


def is_idle(project):
    return not project.query("select 1 from postroad.delivery where state <> 'scheduled' limit 1")


def test_timeouts_fire_once_after_a_kill(project):
    app = project.load("tests.patterns.apps.timeouts")
    project.query("create table fired (what text)")
    service = project.start().ready()
    app.bus.send_many([app.Part("a", 1), app.Part("a", 3)])
    eventually(lambda: len(openings(project.url)) == 3 or project.query("select 1 from fired"))
    service.kill()

    project.start("--workers", 2)
    left = "select state, reason from postroad.delivery order by state"
    eventually(lambda: project.query(left) == [("dead", "unmet"), ("waiting", None)])
    assert sorted(project.query("select what from fired")) == [("group lacks [2]",), ("timer",)]
