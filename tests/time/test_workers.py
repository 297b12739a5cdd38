"""Real workers: killed at random, and racing with cancellations."""

import itertools
import os
import random
import signal
import time
from contextlib import closing, suppress

import pytest

from postroad.operations import Operations
from tests.support.database import connect
from tests.support.records import unfinished
from tests.support.waiting import eventually
from tests.time.messages import Booked, Order, Paid, Remind, Work


def load(project, **settings):
    project.query(
        "create table result (id integer primary key autoincrement, what text, key text, value bigint)"
    )
    return project.load("tests.time.apps.jobs", **settings).bus


def results(project, what):
    return project.query("select key, value from result where what = ? order by id", what)


def test_schedules_and_workflows_stay_exact_under_random_kills(project):
    bus, chance = load(project, TICKS=1), random.Random(1)
    service = project.start("--workers", 3, "--max-connections", 8).ready(3)
    lines = {str(order): chance.randrange(12) for order in range(12)}
    for order, count in lines.items():
        bus.send(Order(order, count), id=order)
        bus.send(Paid(order, 1000))
        if int(order) % 2 == 0:
            eventually(lambda order=order: order in dict(results(project, "work")))
            with suppress(ProcessLookupError):
                os.kill(chance.choice(eventually(service.workers)), signal.SIGKILL)
    eventually(lambda: len(results(project, "shipped")) >= len(lines), 120)
    assert "ended by signal 9" in service.log
    service.kill()
    ticks = len(results(project, "tick"))
    project.start("--workers", 3)
    eventually(lambda: len(results(project, "tick")) > ticks + 20)

    assert sorted(results(project, "shipped")) == sorted(
        (order, sum(range(n)) + 1010) for order, n in lines.items()
    )
    assert sorted(results(project, "work")) == sorted(
        (order, number) for order, n in lines.items() for number in (*range(n), *range(5))
    )
    ticks = results(project, "tick")
    assert ticks == [(str(int(ticks[0][0]) + n), n + 1) for n in range(len(ticks))]


@pytest.mark.parametrize("by", ["a caller", "a transaction", "a handler"])
def test_a_cancel_that_races_its_handler_does_one_or_the_other(project, by):
    bus, chance, withdrawn = load(project), random.Random(2), {}
    project.start("--workers", 2).ready(2)
    pause, users = 0.004, itertools.count()

    def race(user):
        """The pause follows the worker's latency, so that about half of the cancels win."""
        id = bus.send(Remind(user), id=f"race {user}")
        time.sleep(pause * chance.random())
        withdrawn[id] = bus.cancel(id, tx=db if by == "a transaction" else None)
        db.commit()
        return 1.2 if withdrawn[id] else 0.8

    def race_in_handlers(some):
        for user in some:
            bus.send(Remind(user), id=f"race {user}", delay=pause * chance.random())
            bus.send(Booked(user, "cancel"))
        eventually(lambda: not unfinished(project))
        withdrawn.update(results(project, "shipped"))
        return 0.5 if sum(withdrawn[f"race {user}"] for user in some) > len(some) / 2 else 2

    with closing(connect(project.url)) as db:
        while not 30 <= sum(withdrawn.values()) <= len(withdrawn) - 30 or len(withdrawn) < 150:
            some = list(itertools.islice(users, 10 if by == "a handler" else 1))
            pause = max(0.0002, pause * (race_in_handlers(some) if by == "a handler" else race(*some)))
    eventually(lambda: not unfinished(project))
    assert len(withdrawn) == next(users)
    assert sorted(id for id, _ in results(project, "reminded")) == sorted(
        id for id in withdrawn if not withdrawn[id]
    )


def test_workflows_that_are_cancelled_at_any_moment_end_just_once(project):
    bus, chance = load(project), random.Random(3)
    project.start("--workers", 2).ready(2)
    for order in map(str, range(24)):
        bus.send(Order(order, 30), id=order)
        for _ in range(chance.randrange(12)):
            eventually(lambda: unfinished(project) is not None)
        if order == "12":  # At least this one is cancelled in the middle, however slow the workers are.
            eventually(lambda: "12" in dict(results(project, "work")))
        bus.cancel(correlation_id=order)
    eventually(lambda: not unfinished(project))
    undone = [order for order, _ in results(project, "undone")]
    assert len(undone) == len(set(undone)) > 0
    assert {order for order, _ in results(project, "work")} <= set(undone)
    assert Operations(bus.store).waiting.openings() == []


def test_a_running_async_handler_reports_progress_and_is_cancelled(project):
    bus = load(project)
    project.start().ready()
    updates = bus.watch(id := bus.send(Booked(1, "think")))
    assert [next(updates).value, next(updates).value] == [Booked(1, "think"), "thinking"]
    assert "being stopped" in project.postroad("cancel", "--correlation-id", id).stdout
    assert [each.value.reason for each in updates] == ["cancelled"]
    assert (project.folder / "stopped").exists()
    assert unfinished(project) == []
    assert "think: cancelled" in project.postroad("trace", id).stdout


@pytest.mark.parametrize("ending", ["block", "block and fail", "block and crash"])
def test_a_running_sync_handler_ends_its_conversation(project, ending):
    bus = load(project)
    service = project.start().ready()
    id = bus.send(Booked(1, ending))
    assert next(each for each in bus.watch(id) if each.kind == "progress").value == "blocked"
    assert project.postroad("cancel", id, check=False).returncode == 1
    bus.cancel(correlation_id=id)
    if ending == "block and crash":
        os.kill(service.workers()[0], signal.SIGKILL)
    else:
        (project.folder / "go on").touch()
    assert [each.value for each in bus.watch(id) if each.kind == "progress"] == ["blocked"]
    assert (unfinished(project), results(project, "reminded")) == ([], [])


def test_an_open_cancellation_holds_up_no_other_subscription(postgres_url, new_project):
    project = new_project(postgres_url)
    bus = load(project)
    id = bus.send(Remind(1))
    with closing(connect(project.url)) as db:
        assert bus.cancel(id, tx=db) == 1
        service = project.start().ready()
        for number in range(5):
            bus.send(Work(number))
            eventually(lambda number=number: len(results(project, "work")) > number)
        db.rollback()
    eventually(lambda: results(project, "reminded"))
    assert "cannot reach" not in service.log


def test_the_command_line_shows_and_triggers_a_schedule(project):
    load(project, TICKS=1).application().start()
    project.postroad("trigger", "count")
    shown = project.postroad("status").stdout
    assert "every 0.1 s" in shown and "(ready)" in shown


def test_an_older_worker_that_starts_last_does_not_end_a_schedule(project):
    load(project)
    project.start(env={"TICKS": "1"}).ready()
    project.start().ready()
    ticks = len(results(project, "tick"))
    eventually(lambda: len(results(project, "tick")) > ticks + 5)


def test_a_removed_schedule_ends_with_the_last_worker_that_has_it(project):
    load(project)
    old = project.start(env={"TICKS": "1"}).ready()
    project.start().ready()
    assert old.stop() == 0
    eventually(lambda: not project.query("select 1 from postroad.schedule"))
