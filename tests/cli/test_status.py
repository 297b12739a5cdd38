import json
from pathlib import Path

STATES = ("ready", "running", "scheduled", "waiting", "held", "dead")


def counts(report):
    return {each["channel"]: [each[state] for state in STATES] for each in report["subscriptions"]}


def test_status_counts_every_state_and_check_fails_on_a_dead_letter(project):
    app = project.load("tests.cli.apps.states")
    app.bus.send_many([app.Place("a", "reject"), app.Place("a", "ok"), app.Place("b", "wait"), app.Cancel(1)])
    app.bus.send(app.Place("c", "ok"), delay=3600)
    before = json.loads(project.postroad("status", "--check", "--json", check=False).stdout)
    assert before["alarms"] == ["shop has no worker: start `postroad run`"]
    assert counts(before) == {"orders.place": [3, 0, 1, 0, 0, 0], "orders.cancel": [0, 0, 0, 1, 0, 0]}
    assert all(0 < each["oldest_seconds"] < 300 for each in before["subscriptions"])

    project.run_until_idle()
    after = project.postroad("status", "--check", "--json", check=False)
    assert counts(json.loads(after.stdout))["orders.place"] == [0, 0, 1, 1, 1, 1]
    assert after.returncode == 1 and len(json.loads(after.stdout)["alarms"]) == 2

    allowed = project.postroad("status", "--check", "--json", "--max-dead", 1, check=False)
    assert json.loads(allowed.stdout)["alarms"] == before["alarms"]
    readable = project.postroad("status").stdout
    assert ["place", "orders.place", "0", "0", "1", "1", "1", "1", "-"] in map(
        str.split, readable.splitlines()
    )
    assert "(no handler)" in readable


def test_asking_about_a_missing_store_does_not_create_it(project):
    done = project.postroad("status", check=False)

    assert done.returncode == 1
    assert done.stderr.startswith("postroad: there is no store at")
    if project.url.startswith("sqlite"):
        assert not list(Path(project.url.removeprefix("sqlite:///")).parent.iterdir())
    else:
        assert not project.query("select 1 from pg_namespace where nspname = 'postroad'")
