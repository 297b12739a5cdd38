"""A codec that is unavailable costs a message no attempt, and lets no later one of its key overtake it."""

import asyncio
from dataclasses import dataclass

import httpx
import pytest

from postroad import (
    Bus,
    Context,
    Envelope,
    Group,
    Retry,
    RetryAfter,
    Snooze,
    Workflow,
    command,
    document,
    event,
)
from postroad.codecs import CodecUnavailable, json_codec
from postroad.endpoints import HttpSource
from postroad.testing import Harness
from tests.support.markers import notes
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually

ONCE = Retry(attempts=1)
outage = {}  # what the codec raises, by the cents of the message


@pytest.fixture(autouse=True)
def recovered():
    outage.clear()


class Remote:
    content_type = "application/octet-stream"

    def __init__(self, cls):
        self._json = json_codec(cls)

    def _checked(self, message):
        if message.cents in outage:
            raise outage[message.cents]
        return message

    def encode(self, message):
        return self._json.encode(self._checked(message))

    def decode(self, body):
        return self._checked(self._json.decode(body))


@event("outage.price", key="sku", sensitive="cents", codec=Remote)
@dataclass
class Price:
    sku: str
    cents: int


@command("outage.ask", key="sku")
@dataclass
class Ask:
    sku: str
    cents: int


@document("outage.quote", codec=Remote)
@dataclass
class Quote:
    cents: int


def envelope(cents):
    body = b'{"sku": "a", "cents": %d}' % cents
    return Envelope(id=str(cents), channel="outage.price", type="outage.price", source="erp", body=body)


@pytest.mark.parametrize(
    "error", [CodecUnavailable("down"), RetryAfter(30), Snooze(30), ConnectionRefusedError(), TimeoutError()]
)
@pytest.mark.parametrize("takes", [Price, list[Price]])
def test_a_message_waits_in_order_for_as_long_as_the_outage_lasts(error, takes):
    bus, seen = Bus("shop"), []

    @bus.handler(retry=ONCE)
    def record(prices: takes) -> None:
        seen.extend(each.cents for each in (prices if isinstance(prices, list) else [prices]))

    with Harness(bus) as test:
        bus.send_many([Price("a", 1), Price("a", 2), Price("a", 3), Price("b", 4)])
        outage[2] = error
        test.advance(minutes=7)
        assert (sorted(seen), test.dead, [each.attempts for each in test.waiting]) == ([1, 4], [], [0, 0])
        outage.clear()
        test.advance(30)
        assert seen[2:] == [2, 3]


@pytest.mark.parametrize("message", [Price("a", 1), envelope(1)])
def test_a_send_raises_and_stores_nothing(message):
    bus = Bus("shop")
    with Harness(bus) as test:
        outage[1] = RetryAfter(7, "busy")
        with pytest.raises(CodecUnavailable, match="Price is unavailable: RetryAfter: busy") as raised:
            bus.send(message)
        assert (raised.value.delay, test.sent(Price)) == (7, [])


def test_a_handlers_send_spends_no_attempt():
    bus = Bus("shop")

    @bus.handler(retry=ONCE)
    def publish(ask: Ask) -> Price:
        return Price(ask.sku, ask.cents)

    with Harness(bus) as test:
        outage[1] = ConnectionError()
        bus.send_many([Ask("a", 1), Ask("a", 2)])
        test.advance(minutes=1)
        assert (test.sent(Price), test.dead) == ([], [])
        outage.clear()
        test.advance(30)
        assert test.sent(Price) == [Price("a", 1), Price("a", 2)]


def test_a_pattern_with_another_key_keeps_the_order():
    bus, seen = Bus("shop"), []

    @bus.aggregator(by=lambda price: "all", size=2, timeout=3600)
    def gather(group: Group[Price]) -> None:
        seen.append([each.cents for each in group])

    with Harness(bus) as test:
        bus.send_many([Price("a", 1), Price("b", 2), Price("c", 3)])
        outage[1] = ConnectionError()
        test.advance(minutes=1)
        assert seen == []
        outage.clear()
        test.advance(30)
        assert seen == [[1, 2]]


def test_a_normalizer_does_not_fall_back_to_a_later_format():
    bus = Bus("shop")
    normalizer = bus.normalizer(Ask, on="outage.price")

    @normalizer.translator
    def typed(price: Price) -> Ask:
        return Ask(price.sku, price.cents)

    @normalizer.translator
    def anything(other: Envelope) -> Ask:
        return Ask("unknown", 0)

    with Harness(bus) as test:
        bus.send(Price("a", 1))
        outage[1] = ConnectionError()
        test.drain()
        outage.clear()
        test.advance(30)
        assert test.sent(Ask) == [Ask("a", 1)]


def test_a_workflow_cannot_mistake_the_outage_for_a_failed_request():
    bus, seen = Bus("shop"), []

    @bus.workflow(by="sku")
    async def buy(price: Price, flow: Workflow) -> None:
        try:
            seen.append(await flow.request(Ask(price.sku, 2), Quote))
        except Exception as error:
            seen.append(error)

    @bus.handler
    def quote(ask: Ask, ctx: Context) -> None:
        ctx.reply(Quote(ask.cents))
        outage[2] = ConnectionError()

    with Harness(bus) as test:
        bus.send(Price("a", 1))
        test.advance(minutes=1)
        assert (seen, test.dead) == ([], [])
        outage.clear()
        test.advance(30)
        assert seen == [Quote(2)]


def test_an_error_is_hidden_if_the_codec_cannot_find_the_sensitive_values():
    bus = Bus("shop")

    @bus.handler(retry=ONCE)
    def fail(price: Price) -> None:
        outage[price.cents] = ConnectionError()
        raise ValueError(f"cannot charge {price.cents}")

    with Harness(bus, raise_errors=False) as test:
        bus.send(Price("a", 987654))
        test.drain()
        outage.clear()
        [letter] = test.dead
        assert "987654" not in letter.error and "hidden" in letter.error


def test_an_http_caller_is_told_to_send_again():
    bus, token = Bus("shop"), "t" * 20
    transport = httpx.ASGITransport(HttpSource(bus, Price, token=token))

    async def post():
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            attributes = {"specversion": "1.0", "id": "1", "source": "/erp", "type": "outage.price"}
            headers = {f"ce-{name}": value for name, value in attributes.items()}
            headers["authorization"] = f"Bearer {token}"
            return await client.post("/outage.price", json={"sku": "a", "cents": 1}, headers=headers)

    with Harness(bus):
        outage[1] = ConnectionError("registry.internal")
        response = asyncio.run(post())
    assert response.status_code == 503 and "registry.internal" not in response.text


def test_a_worker_records_the_outage_once_and_carries_on_after_it(project):
    app = project.load("tests.codecs.apps.prices", KEY="sku")
    app.bus.send_many([app.Price("a", "x", 1), app.Price("a", "x", 2), app.Price("b", "x", 3)])
    (project.folder / "down").touch()
    project.start()
    eventually(lambda: len(notes(project, "refused")) > 3 and notes(project, "handled") == ["3"])
    assert [each.attempts for each in unfinished(project)][:2] == [0, 0]
    [error] = failures(project)
    assert "the registry answered 503" in error
    (project.folder / "down").unlink()
    eventually(lambda: notes(project, "handled") == ["3", "1", "2"])


def test_code_with_new_keys_does_not_start_until_it_can_read_the_backlog(sqlite_url, new_project):
    project = new_project(sqlite_url)
    old = project.load("tests.codecs.apps.prices", KEY="sku")
    old.bus.send(old.Price("a", "x", 1))
    project.load("tests.codecs.apps.prices", KEY="shop")
    (project.folder / "down").touch()
    refused = project.postroad("run", "app:bus", "--until-idle", check=False)
    assert refused.returncode and "the registry answered 503" in refused.stderr
    (project.folder / "down").unlink()
    project.run_until_idle()
    assert notes(project, "handled") == ["1"]
