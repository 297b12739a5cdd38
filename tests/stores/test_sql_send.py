"""The SQL function `postroad.send`."""

import json
from contextlib import closing
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgspec
import psycopg
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, command
from postroad.core.messages.outgoing import prepare
from tests.stores.rig import Job, numbers
from tests.subscriptions.messages import collect
from tests.support.database import connect, query
from tests.support.records import unfinished

TRIGGER = """
create table request (key text, number integer, note text default '');
create function announce() returns trigger language plpgsql as $$
begin
    perform postroad.send('test.job', to_jsonb(new));
    return new;
end $$;
create trigger announce after insert on request for each row execute function announce();
"""


def test_a_trigger_sends_in_its_own_transaction(postgres_harness):
    harness = postgres_harness
    query(harness.url, TRIGGER)
    with closing(connect(harness.url)) as db:
        db.execute("insert into request values ('a', 1)")
        db.rollback()
        db.execute("insert into request values ('a', 2), ('a', 3), ('a', 2)")
        db.commit()

    assert harness.append(Job("a", 3)).repeats == [0]
    claimed = harness.claim()
    assert numbers(claimed) == [2, 3]
    assert (claimed[0].key, msgspec.json.decode(claimed[0].body, type=Job)) == ("a", Job("a", 2))


@command("sql.pair", key="first", id=("first", "second"))
class Pair(msgspec.Struct, rename="upper"):
    first: str | int | bool | None
    second: str | int | None


def test_keys_and_business_ids_are_spelled_as_python_spells_them(postgres_url):
    texts = st.text('ab/\\"é \N{PILE OF POO}\n', max_size=4)
    values = texts | st.integers(-(2**63), 2**63 - 1) | st.none()

    with closing(Bus("pairs", postgres_url)) as bus, closing(connect(postgres_url)) as db:

        @bus.handler
        def take(pair: Pair): ...

        bus.register()

        @given(st.builds(Pair, values | st.booleans(), values))
        def check(pair):
            expected = prepare(pair, "pairs", {})
            db.execute("select postroad.send('sql.pair', %s)", [expected.body.decode()])
            stored = db.execute("select id, key, scope, kind from postroad.message").fetchall()
            db.rollback()
            assert stored == [(expected.id, expected.key, expected.scope, "command")]

        check()


ZONES = st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))
FIELDS = {
    "moment": (
        datetime,
        st.datetimes(datetime(1980, 1, 1), datetime(2200, 1, 1), timezones=st.none() | ZONES),
    ),
    "day": (date, st.dates()),
    "hour": (time, st.times()),
    "uuid": (UUID | None, st.uuids() | st.none()),
    "weight": (float, st.floats(0.001, 1e15) | st.integers(-9, 9).map(float)),
    "price": (Decimal, st.decimals(-1000, 1000, places=2).map(lambda price: price + 0)),
}


@pytest.mark.parametrize("library", ["msgspec", "pydantic"])
def test_values_of_postgresqls_own_types_make_the_key_that_python_makes(postgres_url, library):
    types = {name: cls for name, (cls, _) in FIELDS.items()}
    if library == "msgspec":
        row = msgspec.defstruct("Row", types.items())
    else:
        row = pydantic.create_model("Row", **{name: (cls, ...) for name, cls in types.items()})
    command("sql.row", key=tuple(FIELDS), id="moment")(row)
    body = "jsonb_build_object({})".format(", ".join(f"'{name}', %({name})s" for name in FIELDS))
    body = body.replace("%(uuid)s", "upper(%(uuid)s::text)")

    with closing(Bus("rows", postgres_url)) as bus, closing(connect(postgres_url)) as db:
        collect(bus, "take", row)
        bus.register()

        @given(st.fixed_dictionaries({name: values for name, (_, values) in FIELDS.items()}))
        def check(fields):
            expected = prepare(row(**fields), "rows", {})
            db.execute("set local time zone 'Asia/Kolkata'")
            db.execute(f"select postroad.send('sql.row', {body})", fields)
            stored = db.execute("select id, key from postroad.message").fetchall()
            db.rollback()
            assert stored == [(expected.id, expected.key)]

        check()


def test_a_key_that_sql_cannot_spell_is_refused(postgres_url):
    @command("sql.odd", key=("span", "weight", "region"), id="name")
    class Odd(msgspec.Struct):
        name: str
        span: timedelta | None = None
        weight: float | None = None
        region: str = "north"

    with closing(Bus("odd", postgres_url)) as bus:
        collect(bus, "take", Odd)
        bus.register()

    def send(**fields):
        query(postgres_url, "select postroad.send('sql.odd', ?)", json.dumps(fields))

    send(name="a", region="south")
    for complaint, fields in {
        "`span`": {"name": "b", "region": "south", "span": "PT60S"},
        "`weight`": {"name": "b", "region": "south", "weight": 1e300},
        "`region`": {"name": "b"},
        "id is empty": {"name": "", "region": "south"},
    }.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
            send(**fields)
    assert query(postgres_url, "select key from postroad.message") == [("//south",)]


def test_options_take_effect(postgres_harness):
    harness = postgres_harness
    options = (
        """id => 'x', delay => '1 min', expires => '1 hour', headers => '{"a": 1}', correlation_id => 'c'"""
    )
    assert query(harness.url, f"""select postroad.send('test.part', '{{"key": "k"}}', {options})""") == [
        ("x",)
    ]
    assert harness.claim(name="parts") == []
    harness.advance(60)
    [part] = harness.claim(name="parts")
    assert (part.key, part.headers, part.correlation_id) == ("k", {"a": 1}, "c")
    assert part.expires_at == part.accepted_at + 3600


def test_what_is_past_a_limit_is_refused(postgres_harness):
    def nested(depth):
        return "[" * depth + "]" * depth

    refusals = {
        "'a b', '{}'": "a channel is words joined by dots",
        "null, '{}'": "a channel is words joined by dots",
        "'a', '{}', id => repeat('é', 128)": "1 to 255 bytes",
        "'a', '{}', key => ''": "1 to 255 bytes",
        "'a', '{}', kind => 'rumour'": "kind is command, event or document",
        "'a', '{}', delay => '-1 s'": "cannot be negative",
        f"'a', '{{}}', headers => '{json.dumps({'a': [1]})}'": "headers are an object",
        f"'a', '{{}}', headers => '{json.dumps({'a': 1.5})}'": "headers are an object",
        f"'a', '{nested(101)}'": "deeper than 100",
        "'a', to_jsonb(repeat('x', 16 * 1024 * 1024))": "over 16 MiB",
        """'test.job', '{"number": 1}', id => 'other'""": "takes its id from the body",
    }
    for arguments, complaint in refusals.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
            query(postgres_harness.url, f"select postroad.send({arguments})")
    assert unfinished(postgres_harness) == []
    query(postgres_harness.url, f"select postroad.send('a', '{nested(100)}')")
