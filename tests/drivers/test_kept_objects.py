"""What a run leaves on its connection, or keeps of it, does not affect a later run."""

import pytest

from tests.support.records import failures


@pytest.fixture
def run(postgres_url, new_project):
    project = new_project(postgres_url)
    project.query("create table seen (value text)")
    app = project.load("tests.drivers.apps.kept_objects")

    def run(channel, *values):
        app.bus.send_many(map(app.Job, values), to=channel)
        project.run_until_idle("--workers", 1)
        return sorted(value for (value,) in project.query("select value from seen")), failures(project)

    return run


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_another_runs_db_is_refused(run, driver):
    seen, [error] = run(f"keep.{driver}", "a")
    assert seen == [] and "belongs to another run" in error


def test_a_table_with_other_column_types_gets_its_own_statements(run):
    assert run("stage", *["integer", "real"] * 3) == (["43"] * 3 + ["43.5"] * 3, [])


def test_a_named_statement_ends_with_its_run(run):
    assert run("named", *"abc") == (list("abc"), [])


def test_a_sync_send_through_an_async_db_is_refused(run):
    seen, [error] = run("sync.send", "a")
    assert seen == [] and "asend" in error
