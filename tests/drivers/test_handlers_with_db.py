"""Handlers that take `db`, on every driver.

Each scenario runs twice among ordinary messages, so that it meets a connection that it has used before.
"""

from collections import Counter

import pytest

from tests.support.records import bodies, unfinished

HARMLESS = {
    "succeeds",
    "undoes_a_part",
    "commits",
    "changes_factories",
    "saves_an_object",
    "closes_old_connections",
    "sends_on_commit",
    "uses_prepared_statements_and_cursors",
}
ERRORS = {
    "raises": "ValueError: no",
    "rolls_back_and_goes_on": "the handler rolled back",
    "overruns": "ran past its timeout of 2 s",
    "breaks_a_deferred_constraint": "foreign key",
    "closes_and_raises": "ValueError: no",
    "leaves_a_with_block_and_raises": "ValueError: no",
    "runs_a_script_and_raises": "ValueError: no",
}

ON_BOTH = ["session", "connection", "async-session", "async-connection", "django"]
PAIRS = [
    *(("sqlite", driver) for driver in ["sqlite3", *ON_BOTH]),
    *(("postgres", driver) for driver in ["psycopg", "async-psycopg", "asyncpg", *ON_BOTH]),
    *(("pgbouncer", driver) for driver in ["psycopg", "asyncpg", "django"]),
]

STEPS, SPECIAL_STEPS = range(14), (6, 10)


@pytest.mark.parametrize(("any_store_url", "driver"), PAIRS, indirect=["any_store_url"])
def test_a_handlers_writes_commit_with_the_acknowledgement_or_not_at_all(any_project, driver):
    project = any_project
    project.query("create table effect (scenario text not null, number integer not null)")
    project.query("create table other (id integer primary key autoincrement, size integer check (size > 0))")
    project.query("create table child (id integer references other deferrable initially deferred)")
    app = project.load("tests.drivers.apps.scenarios", DRIVER=driver)
    app.bus.send_many(app.Step(number, number in SPECIAL_STEPS) for number in STEPS)

    project.run_until_idle()

    scenarios = app.bus.subscriptions.keys()
    failing = {(scenario, number) for scenario in scenarios - HARMLESS for number in SPECIAL_STEPS}
    handled = Counter({(scenario, number) for scenario in scenarios for number in STEPS} - failing)
    effects = Counter(project.query("select scenario, number from effect"))
    events = Counter((each["scenario"], each["number"]) for each in bodies(project, "stepped"))
    assert (effects - handled, handled - effects) == ({}, {})
    assert events == handled
    left = unfinished(project)
    assert {(each.subscription, each.body["number"]) for each in left} == failing
    for each in left:
        assert (each.state, each.attempts) == (
            ("waiting", 0) if each.subscription == "waits" else ("dead", 1)
        )
        assert ERRORS.get(each.subscription, "").lower() in (each.error or "").lower(), each
    assert project.query("select count(*) from other") == [(2 * ("saves_an_object" in scenarios),)]
    assert bodies(project, "awaited") == [{"name": "after the commit"}] * 2 * (driver == "django")
