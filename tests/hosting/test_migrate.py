"""`postroad migrate`, and a PostgreSQL server on which nobody is a superuser."""

from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from servers import Postgres
from sqlalchemy import MetaData

from postroad import Bus, StoreError
from postroad.alembic import include_name
from tests.support.database import connect, is_sqlite, new_role, query, run_script
from tests.support.engines import engine_for
from tests.support.installed import installed
from tests.support.records import unfinished

SEND = """select postroad.send('sync', '{"account": "sql", "number": 0}')"""


@pytest.fixture
def hosted(postgres_url, new_project):
    return new_project(postgres_url)


def error_of(project, *arguments):
    done = project.postroad(*arguments, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def test_it_creates_the_store_once_and_registers_a_bus(project):
    assert "needs migrating: run `postroad migrate`" in error_of(project, "migrate", "--check")
    assert "is created" in project.postroad("migrate").stdout
    assert "is up to date" in project.postroad("migrate", "--check").stdout
    assert project.postroad("migrate", "--sql").stdout == ""
    project.load("tests.hosting.apps.jobs")
    assert "send_mail, slow: run `postroad migrate app:bus`" in error_of(
        project, "migrate", "app:bus", "--check"
    )
    assert "registers no subscription" in project.postroad("migrate", "app:bus", "--sql").stderr
    assert project.json("migrate", "app:bus") == {"migrated": False}
    assert ("send_mail",) in project.query("select name from postroad.subscription")


def test_the_script_changes_nothing_until_it_is_run(project):
    script = project.postroad("migrate", "--sql").stdout
    assert "no store" in error_of(project, "status")
    run_script(project.url, script)
    project.postroad("migrate", "--check")
    app = project.load("tests.hosting.apps.jobs")
    app.bus.send(app.Job(1), to="mail")
    project.run_until_idle("--only", "send_mail")
    assert unfinished(project) == []


def test_sqlite_has_no_roles(sqlite_url, new_project):
    assert "SQLite has no roles" in error_of(new_project(sqlite_url), "migrate", "--grant-app", "shop")


@pytest.mark.parametrize("by_script", [False, True])
def test_each_postgres_role_does_its_job_with_its_grants_and_no_more(hosted, by_script):
    (owner, owner_url), (app, app_url), (sender, sender_url), (monitor, monitor_url) = (
        new_role(hosted) for _ in range(4)
    )
    ledger = hosted.load("tests.hosting.apps.ledger", POSTROAD_STORE=app_url)
    hosted.query(f"""
        {ledger.TABLES}; grant all on entry, entry_id_seq, announced to {app};
        create schema postroad authorization {owner};
        create publication everything for all tables
    """)
    assert f"run `postroad migrate --grant-app {app}`" in error_of(hosted, "run", "app:bus")
    hosted.postroad("migrate", "--store", owner_url)
    assert "postroad migrate --grant-app ROLE" in error_of(hosted, "run", "app:bus")
    grants = ["--grant-app", app, "--grant-sender", sender, "--grant-monitor", monitor]
    if by_script:
        run_script(owner_url, hosted.postroad("migrate", "--store", owner_url, "--sql", *grants).stdout)
    else:
        hosted.postroad("migrate", "--store", owner_url, *grants)
    assert f"as the role {owner}" in error_of(hosted, "migrate", "--grant-monitor", sender)

    for channel in ledger.CHANNELS:
        ledger.bus.send_many([ledger.Pay(channel, number) for number in range(3)], to=channel)
    rejected = ledger.bus.send(ledger.Pay("rejected", -1), to="sync")
    assert ledger.bus.cancel(ledger.bus.send(ledger.Pay("later", 0), to="sync", delay=60)) == 1
    query(sender_url, SEND)
    query(app_url, SEND)
    query(app_url, "select setval('postroad.seq', nextval('postroad.seq'))")  # as a replay from Kafka does
    assert "permission" not in hosted.run_until_idle().log
    assert hosted.query("select count(*) from announced") == [(11,)]
    for report in (
        ["status"],
        ["waiting"],
        ["dead", "show", rejected],
        ["trace", rejected],
        ["search", "sync"],
    ):
        hosted.postroad(*report, "--store", monitor_url)
    assert "permission denied" in error_of(hosted, "dead", "discard", rejected, "--store", monitor_url)
    hosted.postroad("dead", "discard", rejected)

    for url, statement in [
        (sender_url, "select body from postroad.message"),
        (sender_url, "select postroad.enqueue('[]'), postroad.with_work('{1}')"),
        (monitor_url, SEND),
        (app_url, "drop table postroad.message"),
        (app_url, "truncate postroad.delivery"),
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            query(url, statement)


def test_a_postgres_role_may_have_any_name_and_must_exist(hosted):
    role = f'{new_role(hosted)[0]} "ROLE"; --'
    assert "does not exist" in error_of(hosted, "migrate", "--grant-monitor", role)
    hosted.query(psycopg.sql.SQL("create role {}").format(psycopg.sql.Identifier(role)).as_string(None))
    hosted.postroad("migrate", "--grant-monitor", role)
    assert hosted.query("select has_table_privilege(?, 'postroad.message', 'select')", role) == [(True,)]


def test_every_postgres_table_can_be_published(hosted):
    hosted.postroad("migrate")
    without_identity = """
        select relname from pg_class c where relnamespace = 'postroad'::regnamespace and relkind = 'r'
            and relreplident <> 'f' and oid not in (select indrelid from pg_index where indisprimary)
    """
    assert hosted.query(without_identity) == []


def test_a_postgres_role_named_postroad_is_refused_before_any_harm():
    with installed(Postgres) as server:
        query(server.url, "create role postroad login superuser")
        url = server.url.replace("postgres@", "postroad@")
        with closing(Bus("shop", url)) as bus, pytest.raises(StoreError, match="set search_path = public"):
            bus.register()
        assert query(url, "select to_regnamespace('postroad')") == [(None,)]

        refusal = pytest.raises(StoreError, match="set search_path = public")
        with closing(Bus("shop", server.url)) as bus, closing(connect(url)) as db, refusal:
            bus.cancel("any", tx=db)
        query(url, "alter role postroad set search_path = public")
        with closing(Bus("shop", url)) as bus:
            bus.register()


def test_alembic_drops_only_what_is_not_the_stores(project):
    project.postroad("migrate")
    project.query("create table forgotten (id integer)")
    engine = engine_for(project.url, "psycopg")
    options = {"include_name": include_name, "include_schemas": not is_sqlite(project.url)}
    with engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())
    engine.dispose()
    assert [(action, table.name) for action, table in changes] == [("remove_table", "forgotten")]
