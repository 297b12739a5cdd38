"""Declaring a tenant and a priority, and giving them to a send."""

import asyncio
from contextlib import closing
from dataclasses import dataclass
from uuid import UUID

import psycopg
import pytest

from postroad import Bus, Context, DeclarationError, Envelope, InvalidMessage, command
from postroad.testing import Harness
from tests.support.database import connect, query
from tests.tenancy.messages import Job, Mail, receive

BAD_PRIORITIES = [101, -101, True, 1.0, "1"]


def envelope(body=b'{"company":"body"}', **fields):
    return Envelope(id="1", channel="tenancy.mail", type="tenancy.mail", source="x", body=body, **fields)


@pytest.mark.parametrize(
    ("message", "options", "expected"),
    [
        (Job(), {}, (None, 0)),
        (Job(), {"tenant": "é" * 127, "priority": 100}, ("é" * 127, 100)),
        (Job(), {"tenant": 0, "priority": -100}, ("0", -100)),
        (Job(), {"tenant": UUID(int=1)}, (str(UUID(int=1)), 0)),
        (Job(), {"headers": {"tenant": "header", "priority": 500}}, (None, 0)),
        (Mail(7), {"tenant": None, "priority": None}, ("7", 10)),
        (Mail(None), {}, (None, 10)),
        (Mail("field"), {"tenant": "option", "priority": 0}, ("option", 0)),
        (envelope(), {}, ("body", 10)),
        (envelope(b'{"company":""}'), {}, (None, 10)),
        (envelope(tenant="own", priority=0), {}, ("own", 0)),
        (envelope(tenant="own", priority=1), {"tenant": "option", "priority": 2}, ("option", 2)),
    ],
)
def test_the_option_wins_then_the_envelope_then_the_type(message, options, expected):
    seen = receive(bus := Bus("mail"))
    with Harness(bus) as test:
        bus.send(message, **options)
        test.drain()
    assert seen == [expected]


def test_every_way_of_sending_takes_the_options_and_hooks_see_them(store_url):
    seen, hooked = receive(bus := Bus("mail")), []
    bus.on_send(lambda sent: hooked.append((sent.tenant, sent.priority)))
    with Harness(bus, store=store_url) as test:
        bus.send_many([Job(1), Job(2)], tenant="a", priority=1)
        asyncio.run(bus.asend(Job(3), tenant="a", priority=1))
        with closing(connect(store_url)) as db:
            bus.send(Job(4), tx=db, tenant="a", priority=1)
            db.commit()
        bus.request(Job(5), tenant="a", priority=1)
        test.drain()
    assert seen == hooked == [("a", 1)] * 5


def test_a_hook_gives_a_tenant_to_the_messages_that_have_none():
    seen, tenant = receive(bus := Bus("mail")), UUID(int=1)
    bus.on_send(lambda _: {"postroadtenant": tenant})
    with Harness(bus) as test:
        for message, options in [(Job(), {}), (Job(), {"tenant": "option"}), (Mail("field"), {})]:
            bus.send(message, **options)
            test.drain()
        bus.request(Job())
        assert [each for each, _ in seen] == [str(tenant), "option", "field", str(tenant)]
        assert query(test.url, "select 1 from postroad.message where headers like '%postroadtenant%'") == []
        tenant = ""
        with pytest.raises(InvalidMessage, match="the tenant is empty"):
            bus.send(Job())


def test_headers_named_tenant_and_priority_stay_the_users_own():
    bus, seen = Bus("mail", propagate=["tenant"]), []

    @bus.handler
    def take(job: Job, ctx: Context) -> None:
        seen.append((ctx.tenant, ctx.priority, ctx.headers))

    with Harness(bus) as test:
        bus.send(Job(), tenant="a", priority=1, headers={"tenant": "b", "priority": "high"})
        test.drain()
    assert seen == [("a", 1, {"tenant": "b", "priority": "high"})]


@pytest.mark.parametrize(
    ("message", "options", "remedy"),
    [
        *((Job(), {"priority": each}, "from -100 to 100") for each in BAD_PRIORITIES),
        *((Job(), {"tenant": each}, "give a str, an int or a UUID") for each in (True, 1.5, b"a", ["a"])),
        (Job(), {"tenant": ""}, "tenant is empty"),
        (Job(), {"tenant": "é" * 128}, "use a shorter one"),
        (Job(), {"tenant": "a\0"}, "remove it"),
        (Mail(""), {}, "tenant is empty"),
        (envelope(priority=101), {}, "from -100 to 100"),
    ],
)
def test_a_bad_value_is_refused_with_the_remedy(message, options, remedy):
    seen = receive(bus := Bus("mail"))
    with Harness(bus) as test:
        with pytest.raises(InvalidMessage, match=remedy):
            bus.send(message, **options)
        test.drain()
    assert seen == []


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        *(({"priority": each}, "from -100 to 100") for each in BAD_PRIORITIES),
        ({"tenant": "firm"}, "no field 'firm' for tenant=: choose from company"),
        ({"tenant": "company", "sensitive": "company"}, "another field for tenant="),
    ],
)
def test_a_bad_declaration_is_refused_with_the_remedy(options, remedy):
    @dataclass
    class Bad:
        company: str

    with pytest.raises(DeclarationError, match=remedy):
        command("tenancy.bad", **options)(Bad)


@pytest.mark.parametrize(
    "options",
    [{"tenant_rate": 0}, {"tenant_rate": "5"}, {"tenant_concurrency": 1.5}, {"tenant_concurrency": True}],
)
def test_a_bad_limit_is_refused(options):
    def take(job: Job) -> None: ...

    with pytest.raises(DeclarationError, match=f"{min(options)}= takes"):
        Bus("mail").handler(**options)(take)


def test_the_sql_function_follows_the_type_unless_it_is_given_values(postgres_url):
    seen = receive(bus := Bus("mail"))
    with Harness(bus, store=postgres_url) as test:
        for arguments, expected in {
            """'tenancy.mail', '{"company": 7}'""": ("7", 10),
            """'tenancy.mail', '{"company": null}'""": (None, 10),
            """'tenancy.mail', '{"company": 7}', tenant => 'given', priority => 0""": ("given", 0),
            "'tenancy.job', '{\"number\": 1}'": (None, 0),
            "'tenancy.job', '{\"number\": 1}', tenant => 'a', priority => -100": ("a", -100),
        }.items():
            query(postgres_url, f"select postroad.send({arguments})")
            test.drain()
            assert seen.pop() == expected
        for arguments, remedy in {
            """'{"company": ""}'""": "tenant is empty",
            """'{"company": 7}', tenant => ''""": "1 to 255 bytes",
            """'{"company": 7}', tenant => repeat('é', 128)""": "1 to 255 bytes",
            """'{"company": 7}', priority => 70000""": "from -100 to 100",
        }.items():
            with pytest.raises(psycopg.errors.InvalidParameterValue, match=remedy):
                query(postgres_url, f"select postroad.send('tenancy.mail', {arguments})")
