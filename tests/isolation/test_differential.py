"""Generated handlers leave the same tables behind on a worker as each would on a connection of its own.

Set DIFFERENTIAL_SEED to try other programs.
"""

import os
from collections import Counter
from contextlib import closing
from functools import cache
from types import SimpleNamespace

import pytest

from postroad import Bus
from tests.isolation.differential.generator import PostgresGenerator, SqliteGenerator
from tests.isolation.differential.messages import Run
from tests.isolation.differential.reference import run_without_bus
from tests.support.database import query

SEED = int(os.environ.get("DIFFERENTIAL_SEED", "1"))
PROGRAMS = 200  # and those that they send


def create_tables(url, generator):
    for statement in generator.schema():
        query(url, statement)


def contents(url, generator):
    return {table: Counter(query(url, f"select * from {table}")) for table in generator.tables()}


def reference_run(url, generator):
    programs = generator.programs(PROGRAMS)
    create_tables(url, generator)
    failures = run_without_bus(url, programs)
    tables = contents(url, generator)
    # Check that the programs do something, because two runs that do nothing would also agree.
    assert PROGRAMS / 20 < len(failures) < PROGRAMS / 2
    assert all(tables.values())
    for reading in generator.readings(programs[0]):
        values = {value for _, _, what, value in tables["seen"] if what == reading}
        assert len(values) > 1, reading
    return SimpleNamespace(generator=generator, programs=programs, failures=failures, tables=tables)


@pytest.fixture(scope="module")
def postgres_reference(postgres):
    url = postgres.create_database()
    yield reference_run(url, PostgresGenerator(SEED))
    postgres.drop_database(url)


@pytest.fixture(scope="module")
def sqlite_reference(tmp_path_factory):
    @cache
    def reference(deferred):
        path = tmp_path_factory.mktemp("reference") / "plain.db"
        return reference_run(f"sqlite:///{path}", SqliteGenerator(SEED, deferred))

    return reference


def assert_worker_agrees(project, driver, reference):
    create_tables(project.url, reference.generator)
    with closing(Bus("sender", project.url)) as sender:
        sender.send_many(map(Run.of, reference.programs))
    target = "tests.isolation.differential.app:bus"
    service = project.start("--until-idle", target=target, env={"DRIVER": driver})
    assert service.wait() == 0, service.log

    letters = project.json("dead", "list")
    failures = {int(letter["id"]): letter["error"] for letter in letters}
    differing = sorted(failures.keys() ^ reference.failures.keys())
    assert [(each, failures.get(each), reference.failures.get(each)) for each in differing] == []
    for table, rows in contents(project.url, reference.generator).items():
        extra, missing = rows - reference.tables[table], reference.tables[table] - rows
        assert (list(extra), list(missing)) == ([], []), table


# With a deferred foreign key in the schema, messages never share a commit.
@pytest.mark.parametrize("deferred", [False, True], ids=["immediate", "deferred"])
@pytest.mark.parametrize("driver", ["sqlite3", "sqlalchemy", "django"])
def test_on_sqlite(sqlite_url, new_project, sqlite_reference, driver, deferred):
    assert_worker_agrees(new_project(sqlite_url), driver, sqlite_reference(deferred))


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg", "sqlalchemy", "django"])
@pytest.mark.parametrize("any_store_url", ["postgres", "pgbouncer"], indirect=True)
def test_on_postgres(any_project, postgres_reference, driver):
    assert_worker_agrees(any_project, driver, postgres_reference)
