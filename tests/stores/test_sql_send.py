"""The SQL function `postroad.send`."""

import json
from contextlib import closing

import msgspec
import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, command
from postroad.core.outgoing import prepare
from tests.stores.rig import Job, numbers
from tests.support.database import connect, query
from tests.support.records import unfinished

TRIGGER = """
create table request (key text, number integer, note text default '');
create function announce() returns trigger language plpgsql as $$
begin
    perform postroad.send('rig.job', to_jsonb(new));
    return new;
end $$;
create trigger announce after insert on request for each row execute function announce();
"""


def test_a_trigger_sends_in_its_own_transaction(postgres_rig):
    rig = postgres_rig
    query(rig.url, TRIGGER)
    with closing(connect(rig.url)) as db:
        db.execute("insert into request values ('a', 1)")
        db.rollback()
        db.execute("insert into request values ('a', 2), ('a', 3), ('a', 2)")
        db.commit()

    assert rig.append(Job("a", 3)).repeats == [0]
    claimed = rig.claim()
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


def test_options_take_effect(postgres_rig):
    rig = postgres_rig
    options = (
        """id => 'x', delay => '1 min', expires => '1 hour', headers => '{"a": 1}', correlation_id => 'c'"""
    )
    assert query(rig.url, f"""select postroad.send('rig.part', '{{"key": "k"}}', {options})""") == [("x",)]
    assert rig.claim(name="parts") == []
    rig.advance(60)
    [part] = rig.claim(name="parts")
    assert (part.key, part.headers, part.correlation_id) == ("k", {"a": 1}, "c")
    assert part.expires_at == part.accepted_at + 3600


def test_what_is_past_a_limit_is_refused(postgres_rig):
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
        f"'a', '{nested(101)}'": "deeper than 100",
        "'a', to_jsonb(repeat('x', 16 * 1024 * 1024))": "over 16 MiB",
        """'rig.job', '{"number": 1}', id => 'other'""": "takes its id from the body",
    }
    for arguments, complaint in refusals.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
            query(postgres_rig.url, f"select postroad.send({arguments})")
    assert unfinished(postgres_rig) == []
    query(postgres_rig.url, f"select postroad.send('a', '{nested(100)}')")
