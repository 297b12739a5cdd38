"""A handler's arguments, and what happens to the messages that it returns."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NewType

import msgspec
import pydantic
import pytest

from postroad import Context, Envelope, InvalidMessage, PostroadError, command, document, event
from tests.support.database import query
from tests.support.records import bodies, dead_letters, unfinished
from tests.support.waiting import eventually
from tests.worker.inline import drain, working


@event("handlers.ping", key="key")
@dataclass
class Ping:
    number: int
    key: str | None = "a"


@event("handlers.pong")
@dataclass
class Pong:
    origin: str
    number: int


def test_every_shape_of_function_sends_what_it_gives_in_order(any_bus):
    bus = any_bus

    @bus.handler
    def plain(ping: Ping) -> Pong:
        return Pong("plain", ping.number)

    @bus.handler
    async def awaited(ping: Ping) -> list[Pong]:
        await asyncio.sleep(0)
        return [Pong("awaited", ping.number)]

    @bus.handler
    def generator(ping: Ping) -> Iterator[Pong]:
        yield Pong("generator", ping.number)

    @bus.handler
    async def async_generator(ping: Ping) -> AsyncIterator[Pong]:
        yield Pong("async_generator", ping.number)

    @bus.handler
    def batch(pings: list[Ping]) -> list[Pong]:
        return [Pong("batch", ping.number) for ping in pings]

    @bus.handler
    async def async_batch(pings: list[Ping]) -> None:
        await bus.asend_many(Pong("async_batch", ping.number) for ping in pings)

    @bus.handler(on="handlers.ping")
    def envelope(message: Envelope, ctx: Context) -> None:
        ctx.send(Pong("envelope", message.data["number"]))

    asyncio.run(bus.asend_many(map(Ping, range(20))))
    drain(bus)

    pongs = bodies(bus.store.address, "handlers.pong")
    for name in bus.subscriptions:
        assert [pong["number"] for pong in pongs if pong["origin"] == name] == list(range(20)), name
    assert plain(Ping(1)) == Pong("plain", 1)


def test_context_carries_identity_and_causation_down_a_chain(bus):
    seen = {}

    def note(name, ctx):
        seen[name] = (ctx.id, ctx.channel, ctx.correlation_id, ctx.causation_id, ctx.attempt, ctx.headers)

    @bus.handler(on="raw", to="cleaned")
    def clean(ping: Ping, ctx: Context) -> Ping:
        note("clean", ctx)
        return Ping(ping.number + 1)

    @bus.handler(on="cleaned")
    def pass_on(pings: list[Ping], ctx: Context) -> None:
        note("pass_on", ctx.of(pings[0]))
        ctx.of(pings[0]).send(Pong("pass_on", pings[0].number), id="last")

    @bus.handler
    async def end(pong: Pong, ctx: Context) -> None:
        note(f"end {pong.number}", ctx)

    assert bus.send(Ping(1), id="first", to="raw", headers={"tenant": "t", "n": 1}) == "first"
    drain(bus)

    middle = seen["pass_on"][0]
    assert seen == {
        "clean": ("first", "raw", "first", None, 1, {"tenant": "t", "n": 1}),
        "pass_on": (middle, "cleaned", "first", "first", 1, {}),
        "end 2": ("last", "handlers.pong", "first", middle, 1, {}),
    }


def test_a_send_that_a_handler_gives_up_on_or_makes_too_late_joins_no_commit(sqlite_bus):
    bus, contexts = sqlite_bus, []

    @bus.handler
    def take(ping: Ping, ctx: Context) -> None:
        contexts.append(ctx)
        bus.send(Pong("kept", 1))
        with pytest.raises(InvalidMessage):
            bus.send_many([Pong("half", 2), Pong("half", "three")])

    bus.send(Ping(1))
    drain(bus)

    assert bodies(bus.store.address, "handlers.pong") == [{"origin": "kept", "number": 1}]
    with pytest.raises(PostroadError, match="this handler has ended"):
        contexts[0].send(Pong("late", 4))


Settings = NewType("Settings", dict)


@dataclass
class Client:
    settings: Settings
    loop: asyncio.AbstractEventLoop


def test_resources_open_once_in_order_and_close_in_reverse(sqlite_bus):
    bus, events = sqlite_bus, []

    @bus.resource
    async def client(settings: Settings) -> AsyncIterator[Client]:
        events.append("open client")
        yield Client(settings, asyncio.get_running_loop())
        events.append("close client")

    @bus.resource
    def settings() -> Iterator[Settings]:
        events.append("open settings")
        yield {"name": "shop"}
        events.append("close settings")

    @bus.handler
    async def take(ping: Ping, client: Client, unprovided: int = 7) -> None:
        events.append((client.settings["name"], client.loop is asyncio.get_running_loop(), unprovided))

    bus.send_many([Ping(1), Ping(2)])
    drain(bus)

    handled = [("shop", True, 7)] * 2
    assert events == ["open settings", "open client", *handled, "close client", "close settings"]


def test_slow_handlers_without_db_run_concurrently(bus):
    threads, tasks = threading.Barrier(8, timeout=30), asyncio.Barrier(8)

    @bus.handler
    def blocking(ping: Ping) -> None:
        threads.wait()

    @bus.handler
    async def awaiting(ping: Ping) -> None:
        await tasks.wait()

    bus.send_many(Ping(number, key=None) for number in range(8))
    drain(bus)
    assert unfinished(bus.store.address) == []


def test_a_delay_is_kept_and_an_expired_message_is_dead_and_holds_nothing(bus):
    handled = {}

    @bus.handler
    def take(ping: Ping) -> None:
        handled[ping.number] = time.time()

    sent_at = time.time()
    bus.send(Ping(1), expires=datetime(2020, 1, 1, tzinfo=UTC))
    bus.send(Ping(2), delay=0.3, expires=0.1)
    bus.send(Ping(3), expires=3600)
    bus.send(Ping(4), delay=0.3)
    bus.send(Ping(5), delay=3600)
    with working(bus) as until_idle:
        eventually(lambda: 4 in handled)
        until_idle()

    assert list(handled) == [3, 4]
    assert handled[4] >= sent_at + 0.3
    assert [(each.body["number"], each.state, each.reason) for each in unfinished(bus.store.address)] == [
        (1, "dead", "expired"),
        (2, "dead", "expired"),
        (5, "scheduled", None),
    ]


@dataclass
class Line:
    price: Decimal
    tags: set[str] = field(default_factory=set)


@command("handlers.dataclass", key="day", id=("day", "number"))
@dataclass
class AsDataclass:
    day: date
    number: int
    lines: list[Line]


@document("handlers.struct", key="day", id=("day", "number"))
class AsStruct(msgspec.Struct, rename="upper"):
    day: date
    number: int
    lines: list[Line]


@event("handlers.pydantic", key="day", id=("day", "number"))
class AsModel(pydantic.BaseModel):
    day: date
    number: int
    lines: list[Line]


@pytest.mark.parametrize("cls", [AsDataclass, AsStruct, AsModel])
def test_a_message_arrives_equal_and_a_wrong_one_from_outside_is_invalid_with_its_path(sqlite_bus, cls):
    bus, seen = sqlite_bus, []

    @bus.handler
    def take(message: cls, ctx: Context) -> None:
        seen.append((message, ctx.id, ctx.envelope.key))

    message = cls(day=date(2026, 1, 2), number=3, lines=[Line(Decimal("0.10"), {"b", "a"})])
    bus.send_many([message, message])
    [(channel, body)] = query(bus.store.address.url, "select channel, body from postroad.message")
    wrong = body.replace(b'"0.10"', b'"ten"')
    bus.send(Envelope(id="outside", channel=channel, type="their.name", source="them", body=wrong))
    drain(bus)

    assert seen == [(message, "2026-01-02/3", "2026-01-02")]
    [letter] = dead_letters(bus.store.address)
    assert (letter.id, letter.reason, letter.attempts) == ("outside", "invalid", 0)
    assert "$.lines[0].price" in letter.error.lower()


def test_no_bytes_stop_a_worker(bus):
    seen = []

    @bus.handler
    def take(ping: Ping) -> None:
        seen.append(ping)

    garbage = [
        None,
        b"",
        b"null",
        b"\xff\x00",
        b'{"number": 1e999}',
        b'{"number": 1, "key": "\\ud800"}',
        b"[" * 9999,
    ]
    for number, body in enumerate(garbage):
        bus.send(
            Envelope(
                id=str(number), channel="handlers.ping", type="x", source="s", body=body, content_type=None
            )
        )
    bus.send(Ping(1))
    drain(bus)

    assert seen == [Ping(1)]
    assert [letter.reason for letter in dead_letters(bus.store.address)] == ["invalid"] * len(garbage)
