"""Debezium's embedded engine reads a real PostgreSQL, and real workers read its topics."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
from servers import Postgres
from servers.base import HOST
from servers.kafka import DEBEZIUM_POM, classpath

from tests.brokers.foreign import create_topics
from tests.support.installed import installed
from tests.support.waiting import eventually

TABLES = """
create table customer (
    id int primary key, name text not null, balance numeric(12, 2) not null default -1234.50,
    ratio numeric not null default 0.125, born date not null default '1969-07-20',
    seen timestamp not null default '2024-02-29 12:30:45.123456',
    rounded timestamp(3) not null default '2024-02-29 12:30:45.123',
    joined timestamptz not null default '2024-02-29 12:30:45.5+02', wakes time not null default '06:30:00.25',
    trial interval not null default '36 hours',
    token uuid not null default '6f1f0f0e-0000-4000-8000-000000000001',
    bio text, photo bytea, nicknames text[], scores int[], devices uuid[], extra jsonb
);
create table tag (id int primary key);
insert into customer (id, name, photo, scores, extra) values (1, 'Ann', '\\xff00', '{1,2}', '{"a": "b"}');
insert into tag values (1);
create publication dbz_publication for all tables;
"""
# Random values do not compress, so PostgreSQL moves each of them out of the row.
CHANGES = """
insert into customer (id, name, bio, photo, nicknames, scores, devices, extra)
select 2, 'Bo', string_agg(u::text, ''), string_agg(uuid_send(u), ''), array_agg(u::text),
    array_agg(hashtext(u::text)), array_agg(u), jsonb_object_agg(u, u)
from (select gen_random_uuid() as u from generate_series(1, 800)) as random;
update customer set name = 'Bob' where id = 2;
delete from customer where id = 1;
insert into customer (id, name) values (1, 'Again');
insert into tag values (2);
truncate tag;
insert into tag values (3);
"""
ANN = {
    "id": 1,
    "name": "Ann",
    "balance": "-1234.50",
    "ratio": "0.125",
    "born": "1969-07-20",
    "seen": "2024-02-29T12:30:45.123456",
    "rounded": "2024-02-29T12:30:45.123000",
    "joined": "2024-02-29T10:30:45.500000Z",
    "wakes": "06:30:00.250000",
    "trial": "P1DT43200S",
    "token": "6f1f0f0e-0000-4000-8000-000000000001",
    "bio": None,
    "photo": "/wA=",
    "nicknames": None,
    "scores": [1, 2],
    "devices": None,
    "extra": {"a": "b"},
}
FORMS = {"on": "true", "off": "false"}


@contextmanager
def debezium(kafka, source, ns, folder):
    for form, has_schemas in FORMS.items():
        settings = {
            "name": form,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "database.hostname": HOST,
            "database.port": source.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": f"schemas_{form}",
            "topic.prefix": f"{ns}{form}",
            "skipped.operations": "none",
            "converter.schemas.enable": has_schemas,
        }
        (folder / form).write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    java = [*kafka.java[:-1], classpath(DEBEZIUM_POM), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    program = [Path(__file__).with_name("Debezium.java"), kafka.url.removeprefix("kafka://"), *FORMS]
    with subprocess.Popen([*java, *program], cwd=folder) as engine:
        try:
            yield engine
        finally:
            engine.kill()


def test_a_tables_changes_reach_a_typed_handler_in_order(
    private_kafka, kafka, cluster, new_site, ns, tmp_path
):
    partitions = {"customer": 3, "tag": 1}
    create_topics(
        cluster, **{f"{ns}{form}.public.{table}": partitions[table] for form in FORMS for table in partitions}
    )
    site = new_site("site", private_kafka.url).load("changes").start("--workers", 2)
    with (
        installed(Postgres, settings={"wal_level": "logical"}) as source,
        psycopg.connect(source.url, autocommit=True) as database,
    ):
        database.execute(TABLES)
        with debezium(kafka, source, ns, tmp_path) as engine:
            eventually(lambda: engine.poll() is not None or len(site.effects()) == 4, 120)
            assert engine.poll() is None
            database.execute(CHANGES)
            eventually(lambda: len(site.effects()) >= 18 and not site.unfinished())

    changes = {key: [json.loads(each) for each in values] for key, values in site.by_key().items()}
    for form in FORMS:
        snapshot, delete, again = changes[f"{form} 1"]
        assert (snapshot["op"], snapshot["is_snapshot"], snapshot["after"]) == ("insert", True, ANN)
        assert (delete["op"], delete["before"], delete["after"]) == ("delete", {"id": 1}, None)
        assert (again["op"], again["is_snapshot"], again["after"]["name"]) == ("insert", False, "Again")

        insert, update = changes[f"{form} 2"]
        assert (len(insert["after"]["devices"]), insert["unchanged"]) == (800, [])
        assert (update["op"], set(update["unchanged"])) == ("update", set(site.app.LARGE))
        assert update["after"] == ANN | {"id": 2, "name": "Bob"} | dict.fromkeys(site.app.LARGE)

        tags = [(each["op"], each["after"]) for each in changes[f"{form} tag"]]
        assert tags == [
            ("insert", {"id": 1}),
            ("insert", {"id": 2}),
            ("truncate", None),
            ("insert", {"id": 3}),
        ]
    tombstones = site.project.query("select count(*) from postroad.message where body is null")
    assert tombstones[0][0] == len(FORMS)
