"""Handlers that are not plain functions. Every annotation in this file is a string."""

from __future__ import annotations

import asyncio
import functools
import sys
from contextlib import closing
from dataclasses import dataclass

import asyncpg
import pytest

from postroad import Bus, Context, DeclarationError, command, event
from postroad.core.handlers.functions import Function
from postroad.testing import Harness


@command("callables.ask")
@dataclass
class Ask:
    number: int


@event("callables.told")
@dataclass
class Told:
    number: int


class Multiplier:
    def __call__(self, ask: Ask, ctx: Context) -> Told:
        return Told(ask.number * 6 * ctx.attempt)


class AsyncMultiplier:
    async def __call__(self, ask: Ask) -> Told:
        return Told(ask.number * 6)


def multiply(factor: int, ask: Ask, offset: Undefined = 1) -> Told:  # noqa: F821
    return Told(ask.number * factor + offset)


async def multiply_later(ask: Ask, factor: int = 6) -> Told:
    await asyncio.sleep(0)
    return Told(ask.number * factor)


def blocking(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return asyncio.run(function(*arguments, **named))

    return wrapper


def passing(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def passing_indirectly(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        coroutine = function(*arguments, **named)
        return coroutine  # noqa: RET504

    return wrapper


@pytest.mark.parametrize(
    ("handler", "name", "is_async"),
    [
        (Multiplier(), "Multiplier", False),
        (AsyncMultiplier(), "AsyncMultiplier", True),
        (AsyncMultiplier().__call__, "__call__", True),
        (functools.partial(multiply, 6, offset=0), "multiply", False),
        (functools.update_wrapper(functools.partial(multiply, 6, offset=0), multiply), "multiply", False),
        (functools.partial(multiply_later, factor=6), "multiply_later", True),
        (functools.partial(AsyncMultiplier()), "AsyncMultiplier", True),
        (blocking(multiply_later), "multiply_later", False),
        (passing(blocking(multiply_later)), "multiply_later", False),
        (blocking(passing(multiply_later)), "multiply_later", False),
        (functools.partial(blocking(multiply_later), factor=6), "multiply_later", False),
        (passing(multiply_later), "multiply_later", True),
        (passing_indirectly(multiply_later), "multiply_later", False),
    ],
)
def test_it_registers_and_runs(store_url, handler, name, is_async):
    function = Function(handler)
    assert (function.name, function.is_async) == (name, is_async)
    assert [each.cls for each in function.sends] == [Told]
    bus = Bus("callables")
    bus.handler(handler)
    with closing(bus), Harness(bus, store=store_url) as test:
        bus.send(Ask(7))
        test.drain()
        assert test.sent(Told) == [Told(42)]


def test_a_partial_must_leave_the_message_a_position():
    with pytest.raises(DeclarationError, match="before any that a partial binds by name"):
        Bus("callables").handler(functools.partial(multiply, factor=6, offset=0))


@pytest.mark.parametrize("decorator", [passing, passing_indirectly])
def test_a_decorator_that_returns_the_coroutine_may_take_an_async_db(postgres_url, decorator):
    bus = Bus("callables")

    @bus.resource
    @decorator
    async def factor() -> int:
        return 6

    @bus.handler
    @decorator
    async def ask_database(ask: Ask, db: asyncpg.Connection, factor: int) -> Told:
        return Told(await db.fetchval("select $1::int * $2::int", ask.number, factor))

    with closing(bus), Harness(bus, store=postgres_url) as test:
        bus.send(Ask(7))
        test.drain()
        assert test.sent(Told) == [Told(42)]


def test_a_worker_gives_a_blocking_wrapper_a_thread(project):
    app = project.load("tests.core.apps.blocking_wrapper")
    project.query("create table seen (number integer)")
    app.bus.send(Ask(7))
    project.run_until_idle()
    assert project.query("select number from seen") == [(7,)]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated late from Python 3.14")
@pytest.mark.parametrize("returns", ["Later", "Later | None", "list[Later]"])
def test_a_return_type_may_be_declared_further_down(project, returns):
    app = project.load("tests.core.apps.forward_reference", RETURNS=returns)
    assert app.bus.subscriptions["answer"].emits() == ["callables.later"]
    with Harness(app.bus, store=project.url) as test:
        app.bus.send(Ask(7))
        test.drain()
        assert test.sent(app.Later) == [app.Later(7)]
