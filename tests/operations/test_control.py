import pytest

from postroad.operations import NotFound, Operations, Refused
from postroad.supervisor.alerts import announce_dead_letters
from tests.support.waiting import eventually

JOBS = "tests.operations.apps.jobs"


def test_controls_reach_a_running_worker_and_survive_a_deploy(project, ops):
    app = project.load(JOBS)
    service = project.start().ready()

    def began():
        return len(list(project.folder.glob("began-*")))

    ops.control.pause("work")
    app.bus.send_many(app.Job(number) for number in range(5))
    assert (ops.status().subscriptions[0].paused, began()) == (True, 0)
    ops.control.resume("b/work")
    eventually(lambda: began() == 1)
    ops.control.set_concurrency("work", 3)
    eventually(lambda: began() == 3)
    ops.control.set_rate("work", 0.001)
    (project.folder / "go").touch()
    eventually(lambda: began() == 4 and not ops.status().subscriptions[0].running)
    service.stop()

    project.start(env={"LIMIT": "500"}).ready()
    [status] = ops.status().subscriptions
    assert (status.concurrency, status.rate, status.overridden, status.ready) == (
        3,
        0.001,
        ["concurrency", "rate"],
        1,
    )
    ops.control.set_rate("work", None)
    eventually(lambda: began() == 5)
    assert [action.verb for action in ops.actions()] == ["rate", "rate", "concurrency", "resume", "pause"]


def test_a_wrong_control_is_refused_and_not_recorded(shop, ops):
    with pytest.raises(NotFound, match="the store has place, ship"):
        ops.control.pause("plaice")
    for rate in 0, float("nan"), float("inf"):
        with pytest.raises(Refused):
            ops.control.set_rate("place", rate)
    assert ops.actions() == []


def test_a_repeated_control_does_nothing_and_one_bad_limit_stops_both(shop, ops):
    control = ops.control
    assert [control.pause("place"), control.pause("place")] == [True, False]
    assert [control.resume("place"), control.resume("place")] == [True, False]
    assert [control.set_limits("place", concurrency=3, rate=2.5) for _ in range(2)] == [True, False]
    with pytest.raises(Refused, match="a rate is from"):
        control.set_limits("place", concurrency=7, rate=0)

    status = ops.status().subscriptions[0]
    assert (status.concurrency, status.rate) == (3, 2.5)
    assert [action.verb for action in ops.actions()] == ["rate", "concurrency", "resume", "pause"]


def test_tail_gives_each_new_matching_message_once(shop, ops):
    shop.bus.send(shop.Place("0", "a"))
    looks = ops.tail("orders.*")
    assert next(looks) is None
    shop.bus.send_many([shop.Place("1", "a"), shop.Listed("tea"), shop.Place("2", "a")])

    first, second, third = next(looks), next(looks), next(looks)
    assert (first.message.id, second.message.id, third) == ("1", "2", None)
    assert "4111" not in first.content.body.text


def test_a_dead_letter_is_announced_once_and_a_failing_alert_does_not_loop(project):
    app = project.load("tests.operations.apps.alerts")
    app.bus.send_many([app.Work("a"), app.Work("a", 1)])
    project.run_until_idle()

    assert sorted((project.folder / "alerts").read_text().splitlines()) == [
        "a work conflict",
        "a work failed",
    ]
    assert {each["name"]: each["dead"] for each in project.json("status")["subscriptions"]} == {
        "alert": 0,
        "broken": 2,
        "work": 4,
    }


def test_nothing_is_announced_while_no_handler_listens(shop, ops):
    shop.bus.send(shop.Place("1", "a", "gold"))
    shop.drain()

    assert not announce_dead_letters(ops.store)


def test_a_worker_that_was_killed_with_its_supervisor_is_not_counted(sqlite_url, new_project):
    project = new_project(sqlite_url)
    project.load(JOBS)
    service, ops = project.start().ready(), Operations(sqlite_url)
    assert ops.status().workers == {"b": 1}

    service.kill()
    eventually(lambda: ops.status().workers == {})
    assert [worker.is_alive for worker in ops.overview.workers()] == [False]
    ops.close()
