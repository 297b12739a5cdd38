"""A PostgreSQL store is migrated among other transactions, roles and objects."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from postroad import StoreError, StoreUnavailable
from postroad.stores.postgres import migrator
from tests.stores.upgrade.support import APP, effects, migrate, schema, stored_format
from tests.support.database import connect, new_role, query, run_script
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("store_url", ["postgres"], indirect=True)

SEND = """select postroad.send('remind', jsonb_build_object('key', 'web', 'number', ?::integer))"""


def waiting(project):
    return project.query("select count(*) from pg_locks where not granted")[0][0]


def test_it_waits_for_a_dump_without_blocking_senders_and_names_it(old, project, caplog, monkeypatch):
    old.call("register")
    with ThreadPoolExecutor() as threads, closing(connect(project.url)) as dump:
        dump.execute("set application_name = 'pg_dump'; lock postroad.delivery in access share mode")
        name = f"server process {dump.info.backend_pid} (pg_dump)"
        migration = threads.submit(migrate, project.url)
        eventually(lambda: name in caplog.text)
        assert not waiting(project)
        project.query(SEND, 1)

        monkeypatch.setattr(migrator, "TIMEOUT", 0)
        with pytest.raises(StoreUnavailable) as raised:
            migrate(project.url)
        assert name in str(raised.value)
        dump.rollback()
        migration.result()
    project.run_until_idle(target=APP)
    assert effects(project) == {"remind web": [1]}


@pytest.mark.parametrize("how", ["send", "send_many", "sql"])
def test_a_send_that_waited_for_the_migration_is_delivered(old, project, how):
    with old.server() as request, ThreadPoolExecutor() as threads, closing(connect(project.url)) as obstacle:
        assert request("send_many", 1) is None
        obstacle.execute("select from postroad.store for update")  # which holds up the migration's last step
        migration = threads.submit(migrate, project.url)
        eventually(lambda: waiting(project) == 1)
        sent = threads.submit(project.query, SEND, 3) if how == "sql" else threads.submit(request, how, 3)
        eventually(lambda: waiting(project) == 2)
        obstacle.rollback()
        migration.result()
        assert not isinstance(sent.result(), str), sent.result()
    project.run_until_idle(target=APP)
    assert effects(project) == {"remind web": [1, 2, 3, 4] if how == "send_many" else [1, 2, 3]}


def test_a_roles_timeouts_do_not_cut_it_short(old, project):
    old.call("register")
    with ThreadPoolExecutor() as threads, closing(connect(project.url)) as obstacle:
        obstacle.execute("select from postroad.store for update")
        migration = threads.submit(
            migrate, f"{project.url}?options=-cstatement_timeout%3D300%20-clock_timeout%3D50"
        )
        overdue = (
            "select 1 from pg_stat_activity where wait_event_type = 'Lock' and now() - query_start > '0.4 s'"
        )
        eventually(lambda: migration.done() or project.query(overdue))
        obstacle.rollback()
        migration.result()


def test_restricted_roles_can_do_what_they_did_and_no_more(old, project):
    old.call("register")
    (sender, sender_url), (worker, worker_url), (other, other_url) = (new_role(project) for _ in range(3))
    project.query(f"""
        grant usage on schema postroad to {sender}, {worker}, {other};
        revoke all on all functions in schema postroad from public;
        grant execute on all functions in schema postroad to {sender}, {worker};
        grant usage on postroad.seq to {sender}, {worker};
        grant select on postroad.channel, postroad.route, postroad.subscription, postroad.message to {sender};
        grant insert on postroad.message, postroad.delivery to {sender};
        grant select, insert, update, delete on all tables in schema postroad to {worker};
        grant all on effect, effect_id_seq to {worker};
    """)
    query(sender_url, SEND, 0)
    with pytest.raises(StoreError, match=r"only its owner may migrate it.*as the role"):
        migrate(worker_url)
    migrate(project.url)

    for number in range(1, 3):
        query(sender_url, SEND, number)
    for url, statement in [
        (other_url, SEND.replace("?", "0")),
        (sender_url, "insert into postroad.tenant_rate values (1, '', 0)"),
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            query(url, statement)
    project.env["POSTROAD_STORE"] = worker_url
    assert "permission" not in project.run_until_idle(target=APP).log
    assert effects(project) == {"remind web": [0, 1, 2]}
    project.postroad("status")
    query(worker_url, "select last_value from postroad.seq")


def test_the_owner_stays_the_same_when_an_administrator_migrates(old, project):
    owner, url = new_role(project)
    project.query(f"grant create on database {project.query('select current_database()')[0][0]} to {owner}")
    old.call("register", POSTROAD_STORE=url)
    migrate(project.url)
    assert project.query("""
        select relowner::regrole::text from pg_class where relnamespace = 'postroad'::regnamespace
        union select proowner::regrole::text from pg_proc where pronamespace = 'postroad'::regnamespace
    """) == [(owner,)]


def test_a_users_function_that_is_bound_to_send_goes_on_working(old, project):
    if project.query("select current_setting('server_version_num')::integer < 140000") == [(True,)]:
        pytest.skip("a function's body is bound to what it calls only from PostgreSQL 14")
    old.call("register")
    project.query(f"create function remind(integer) returns text begin atomic {SEND.replace('?', '$1')}; end")
    migrate(project.url)
    project.query("select remind(1)")
    project.query(SEND, 2)
    project.run_until_idle(target=APP)
    assert (effects(project), stored_format(project.url)) == ({"remind web": [1, 2]}, 2)


@pytest.mark.parametrize("by_script", [False, True])
def test_the_command_and_its_script_migrate_alike_and_open_send_to_no_reader(
    old, project, postgres, by_script
):
    old.call("payments")
    (sender, sender_url), (reader, reader_url) = new_role(project), new_role(project)
    project.query(f"""
        grant usage on schema postroad to {sender}, {reader};
        grant select on all tables in schema postroad to {sender}, {reader};
        grant insert on postroad.message, postroad.delivery to {sender};
        create publication everything for all tables
    """)
    assert "run `postroad migrate`" in project.postroad("status", check=False).stderr
    if by_script:
        script = project.postroad("migrate", "--sql").stdout
        assert stored_format(project.url) == 1
        run_script(project.url, script)
        with pytest.raises(psycopg.errors.RaiseException, match="for a store of format 1"):
            run_script(project.url, script)
    else:
        assert "is migrated" in project.postroad("migrate").stdout
    migrate(fresh := postgres.create_database())
    assert schema(project.url) == schema(fresh)
    postgres.drop_database(fresh)

    query(sender_url, SEND, 0)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        query(reader_url, SEND, 1)
    project.run_until_idle(target=APP)
    assert sum(map(len, effects(project).values())) == 21
