"""A record from outside meets a validator once, however it reaches its handler."""

import asyncio
from contextlib import closing

import httpx
import pydantic
import pytest

from postroad import Bus, InvalidMessage, command
from postroad.endpoints import HttpSource
from postroad.formats import read_messages, read_records
from postroad.testing import Harness


@command("once.price")
class Price(pydantic.BaseModel):
    cents: int = pydantic.Field(validation_alias="Euros")

    @pydantic.field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


def test_from_a_file_and_then_sent_by_hand(store_url):
    bus = Bus("once")
    with closing(bus), Harness(bus, store=store_url):
        [price] = read_messages(b"Euros\n5\n", Price, name="prices.csv")
        assert price.cents == 500
        with pytest.raises(InvalidMessage, match=r"at `\$\.cents`"):
            bus.send(price)


def test_from_an_edifact_translator():
    content = b"UNB+UNOC:3+a+b+260101:1200+1'UNH+1+PRICAT:D:96A:UN'BGM+9'UNT+3+1'UNZ+1+1'"
    [built] = read_records(content, Price, name="a.edi", translate=lambda _: Price(Euros=5))
    assert "at `$.cents`" in built.problem


def test_from_the_command_line(project):
    project.load("tests.core.apps.prices")
    (project.folder / "prices.csv").write_text("Euros\n5\n")
    project.postroad("send", "app:bus", "once.price", "prices.csv")
    project.run_until_idle()
    assert (project.folder / "seen").read_text() == "500\n"


def test_over_http(store_url):
    bus, seen, token = Bus("once"), [], "t" * 20
    source = HttpSource(bus, Price, token=token)

    @bus.handler
    def keep(price: Price):
        seen.append(price.cents)

    async def post():
        headers = {"authorization": f"Bearer {token}", "idempotency-key": "1"}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(source), trust_env=False) as client:
            return await client.post("http://127.0.0.1/once.price", json={"Euros": 5}, headers=headers)

    with closing(bus), Harness(bus, store=store_url) as test:
        assert asyncio.run(post()).status_code == 202
        test.drain()
    assert seen == [500]
