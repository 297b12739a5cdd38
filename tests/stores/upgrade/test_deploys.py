"""A store is migrated while one of the application's own deploys is under way."""

from tests.stores.upgrade.support import effects
from tests.support.records import unfinished
from tests.support.waiting import eventually

APP = "tests.stores.upgrade.redeployed"


def test_half_done_backlog_jobs_are_finished_and_a_wait_for_newer_code_ends(old, project):
    done = old.python(APP)
    assert done.returncode == 0, done.stderr
    jobs = project.query("select verb, reached > 0, reached < last from postroad.reshaping order by id")
    assert [(verb, has_begun and has_more) for verb, has_begun, has_more in jobs] == [
        *[("replay", False), ("replay", True)],
        *[("release", True), ("remove", False), ("remove", True)],
    ]
    left = {(each.subscription, each.state) for each in unfinished(project)}
    assert left >= {
        ("daybook", "ready"),
        (None, "dead"),
        (None, "waiting"),
        (None, "ready"),
        (None, "scheduled"),
    }
    assert project.query("select awaits from postroad.delivery where awaits like '#code%'")

    def has_settled(*left):
        assert [(each.subscription, each.state) for each in unfinished(project)] == list(left)
        return not project.query("select 1 from postroad.backlog_job")

    project.start(target=f"{APP}:bus")
    eventually(lambda: has_settled(("courier", "dead"), ("courier", "held"), ("courier", "scheduled")))
    project.postroad("dead", "retry", "--all")
    eventually(lambda: has_settled(("courier", "scheduled")))

    replayed = [*range(1, 7), *range(1, 8)]
    assert effects(project) == {
        "ledger a": replayed,
        "daybook a": replayed,
        "courier a": [1, 2, 3, 4, 5, 7],
        "courier dead": [1, 2],
        "board a": [1, 2, 3],
    }
    assert project.query("select key from postroad.state") == []
