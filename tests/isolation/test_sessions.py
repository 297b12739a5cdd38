"""Nothing that one run leaves on its connection or in its context reaches another."""

from collections import Counter

from tests.isolation.apps.common import Job
from tests.isolation.matrix import ALCHEMY, SEEN, on_stores
from tests.support.database import is_sqlite
from tests.support.records import failures, unfinished

# Each handler has far more runs than the worker has connections, so runs must follow each other on them.
COUNT, CONNECTIONS = 20, 8
ON_POSTGRES = """
    create schema tenant;
    create table orders (number integer);
    create table tenant.orders (number integer);
    do $$ begin create role powerless; exception when duplicate_object or unique_violation then null; end $$;
    create table audited (number integer);
    create function audit() returns trigger language plpgsql as $$ begin
        insert into seen values ('deferred_trigger', new.number, current_setting('app.tenant'));
        return null;
    end $$;
    create constraint trigger audit after insert on audited deferrable initially deferred
    for each row execute function audit();
"""


def prepare(apps, driver):
    """Send to every handler, and return the one value that each run must find."""
    apps.query(SEEN)
    apps.query("create table translated (number integer)")
    expected = {"context": "nobody", "temporary": "1"}
    others = ["translate"] * (driver in ALCHEMY)
    if is_sqlite(apps.url):
        expected["pragma"] = "1"
    else:
        apps.query(ON_POSTGRES)
        expected |= {"role": "postgres", "leftovers": "0"}
        expected |= {"level": "serializable", "default_level": "read committed"}
        others += ["search_path", "deferred_trigger", "clock"]
    if "psycopg" in driver or driver == "asyncpg":
        expected["decoding"] = "str" if driver == "asyncpg" else "dict"
    for channel in [*expected, *others]:
        apps.send(channel, [Job(number, mode="" if number % 2 else "yes") for number in range(COUNT)])
    apps.send("earlier", [Job(number, "one key") for number in range(COUNT)])
    return expected


def check(apps, driver, expected):
    def seen(what):
        return [
            value for (value,) in apps.query("select value from seen where what = ? order by number", what)
        ]

    def numbers(table):
        return [number for (number,) in apps.query(f"select number from {table} order by 1")]

    assert (failures(apps), unfinished(apps)) == ([], [])
    assert {what: Counter(seen(what)) for what in expected} == {
        what: {value: COUNT} for what, value in expected.items()
    }
    assert seen("earlier") == list(map(str, range(COUNT)))
    assert numbers("translated") == list(range(1, COUNT, 2)) * (driver in ALCHEMY)
    if not is_sqlite(apps.url):
        assert (numbers("tenant.orders"), numbers("orders")) == ([*range(0, COUNT, 2)], [*range(1, COUNT, 2)])
        assert seen("deferred_trigger") == list(map(str, range(COUNT)))
        assert len(set(seen("clock"))) == COUNT
        held = "select 1 from pg_locks l join pg_database d on d.oid = l.database where locktype = 'advisory'"
        assert apps.query(f"{held} and datname = current_database()") == []


@on_stores()
def test_each_run_in_a_worker_starts_clean(apps, driver):
    expected = prepare(apps, driver)
    apps.drain("sessions", "--max-connections", CONNECTIONS, driver=driver)
    check(apps, driver, expected)


@on_stores(["sqlite", "postgres"], ["sqlite3", "asyncpg", "session", "django"])
def test_the_harness_agrees(apps, driver):
    expected = prepare(apps, driver)
    apps.drain_in_harness("sessions", driver)
    check(apps, driver, expected)
