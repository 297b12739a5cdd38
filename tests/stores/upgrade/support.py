"""Runs the released code beside today's, and reads what they leave in a store."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager

from postroad import Bus
from tests.support.database import connect, execute, is_sqlite, query

APP = "tests.stores.upgrade.app:bus"
RELEASED = "tests.stores.upgrade.released"
CREATE_EFFECT = (
    "create table effect (id integer primary key autoincrement, handler text, key text, number integer)"
)

_POSTGRES_SCHEMA = """
    with relation as (select * from pg_class where relnamespace = 'postroad'::regnamespace)
    select concat_ws(' ', relname, relkind, reloptions, relreplident,
        pg_get_viewdef(oid), pg_get_indexdef(oid))
    from relation
    union all
    select concat_ws(
        ' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attcollation, attstorage,
        pg_get_expr(adbin, adrelid)
    )
    from relation r join pg_attribute on attrelid = r.oid and attnum > 0
    left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    union all
    select conname || pg_get_constraintdef(oid) from pg_constraint
    where connamespace = 'postroad'::regnamespace
    union all
    select pg_get_functiondef(oid) from pg_proc
    where pronamespace = 'postroad'::regnamespace and proname <> 'store_id'
"""


class Released:
    """The released code, in a project."""

    def __init__(self, project, path):
        self.project = project
        self.env = {"PYTHONPATH": path}

    def _options(self, env):
        return {
            "cwd": self.project.folder,
            "env": os.environ | self.project.env | self.env | env,
            "text": True,
        }

    def python(self, *arguments, **env):
        return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, **self._options(env))

    def call(self, *functions, **env):
        done = self.python(RELEASED, *functions, **env)
        assert done.returncode == 0, done.stderr

    def json(self, *arguments):
        return json.loads(self.python("postroad", *arguments, "--json").stdout)

    def start(self, *options):
        return self.project.start(*options, target=APP, env=self.env)

    @contextmanager
    def server(self):
        """Gives a function that makes a request of `released.serve`, and returns its error if it had one."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-m", RELEASED, "serve"], **pipes, **self._options({})
        ) as server:

            def request(name, number=0):
                print(name, number, file=server.stdin, flush=True)
                return json.loads(server.stdout.readline())

            assert request("status") is None
            yield request


def migrate(url):
    with closing(Bus("migrator", url)) as bus:
        bus.store.migrate()


def stored_format(url):
    return query(url, "select version from postroad.store")[0][0]


def schema(url):
    if is_sqlite(url):
        return set(query(url, "select name, sql from sqlite_master where tbl_name glob 'postroad_*'"))
    return set(query(url, _POSTGRES_SCHEMA))


def contents(url):
    """The schema, and the rows of every table."""
    with closing(connect(url)) as db:
        tables = execute(
            db,
            "select name from sqlite_master where type = 'table'"
            if is_sqlite(url)
            else "select 'postroad.' || tablename from pg_tables where schemaname = 'postroad'",
        )
        return schema(url), {
            table: sorted(map(repr, execute(db, f"select * from {table}"))) for (table,) in tables
        }


def effects(project):
    """The numbers that each handler has recorded for each key, in order."""
    found = {}
    for handler, key, number in project.query("select handler, key, number from effect order by id"):
        found.setdefault(f"{handler} {key}", []).append(number)
    return found
