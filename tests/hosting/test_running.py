"""`bus.running()`: the handlers inside the application's own process."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import httpx
import pytest
from fastapi import FastAPI

from postroad import Bus, DeclarationError, PostroadError, Retry, command, document
from postroad.testing import Harness
from tests.support.database import connection_type, execute, query
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually


@command("running.add", key="account")
@dataclass
class Add:
    account: str
    number: int


@document("running.sum")
@dataclass
class Sum:
    number: int


@pytest.fixture
def bus(store_url):
    with closing(Bus("shop", store_url)) as bus:
        yield bus


def own_threads():
    return {each for each in threading.enumerate() if each.name.startswith("postroad-")}


def test_a_script_handles_all_in_order_and_leaves_nothing_running(bus, store_url):
    query(store_url, "create table added (id integer primary key autoincrement, number integer)")
    lifetime, before = [], own_threads()

    @bus.resource
    def connection_name() -> Iterator[str]:
        lifetime.append("opened")
        yield "name"
        lifetime.append("closed")

    @bus.handler
    def add(message: Add, db: connection_type(store_url)) -> None:
        execute(db, "insert into added (number) values (?)", message.number)

    for first in (0, 50):
        with bus.running(until_idle=True):
            bus.send_many(Add("a", number) for number in range(first, first + 50))
    assert query(store_url, "select number from added order by id") == [(each,) for each in range(100)]
    assert lifetime == ["opened", "closed"] * 2
    assert query(store_url, "select * from postroad.worker") == []
    assert bus.store.slots.limit is None
    eventually(lambda: own_threads() <= before)


def test_a_lifespan_runs_async_handlers_on_the_applications_loop(bus):
    loops = []

    @bus.handler
    async def add(message: Add) -> Sum:
        loops.append(asyncio.get_running_loop())
        return Sum(message.number + 1)

    @asynccontextmanager
    async def lifespan(app):
        async with bus.running():
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/{number}")
    async def ask(number: int) -> int:
        return (await bus.arequest(Add("a", number), Sum)).number

    async def serve():
        loop, created = asyncio.get_running_loop(), []

        def factory(loop, coroutine, **options):
            created.append(coroutine)
            return asyncio.Task(coroutine, loop=loop, **options)

        loop.set_task_factory(factory)
        async with lifespan(app), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            assert (await client.get("http://shop/41")).json() == 42
            await asyncio.create_task(pause := asyncio.sleep(0))
            assert pause in created
        assert (loops, loop.get_task_factory()) == ([loop], factory)

    asyncio.run(serve())


def test_the_end_of_the_block_cancels_a_slow_async_handler_and_spends_no_attempt(bus, store_url):
    async def serve():
        began = asyncio.Event()

        @bus.handler
        async def add(message: Add) -> None:
            began.set()
            await asyncio.Event().wait()

        async with bus.running(grace=0):
            await bus.asend(Add("a", 1))
            await began.wait()

    asyncio.run(serve())
    assert [(each.state, each.attempts) for each in unfinished(store_url)] == [("ready", 0)]


def test_a_sync_handler_past_its_timeout_keeps_its_key_until_it_ends(bus, store_url, caplog):
    release, handled = threading.Event(), []

    @bus.handler(timeout=0.1)
    def add(message: Add) -> None:
        if message.number == 1:
            release.wait(100)
        handled.append(message.number)

    with bus.running(until_idle=True):
        bus.send_many([Add("a", 1), Add("a", 2), Add("b", 3)])
        eventually(lambda: "ran past its timeout" in caplog.text and handled)
        assert handled == [3]
        release.set()
    assert (handled, failures(store_url)) == ([3, 1, 2], [])


def test_a_handler_that_outlasts_the_stop_is_not_run_beside_itself(bus, store_url, monkeypatch):
    monkeypatch.setattr("postroad.supervisor.embedded.EXIT_MARGIN", 0)
    release, begun = threading.Event(), []

    @bus.handler
    def add(message: Add) -> None:
        begun.append(message.number)
        if message.account == "slow":
            release.wait(100)

    with bus.running(grace=0):
        bus.send_many([Add("slow", 1), Add("slow", 2)])
        eventually(lambda: begun)
    with bus.running(until_idle=True):
        bus.send(Add("other", 3))
        eventually(lambda: 3 in begun)
        assert begun == [1, 3]
        release.set()
    assert begun == [1, 3, 2]


def test_schedules_and_retries_run_between_start_and_stop(bus):
    ticks = []

    @bus.schedule(every=0.1, retry=Retry(attempts=2, delay=0))
    def often() -> None:
        ticks.append(1)
        if len(ticks) == 1:
            raise ValueError

    running = bus.running().start()
    try:
        with pytest.raises(PostroadError, match="running already"):
            running.start()
        eventually(lambda: len(ticks) > 2)
    finally:
        running.stop()
    running.stop()


def test_what_prevents_the_start_is_raised(bus):
    @bus.resource
    def settings() -> str:
        raise KeyError("API_KEY")

    @bus.handler
    def add(message: Add, settings: str) -> None: ...

    with pytest.raises(PostroadError, match="could not start: KeyError: 'API_KEY'"), bus.running():
        pass
    with (
        pytest.raises(DeclarationError, match="no subscription 'sub': choose from add"),
        bus.running(only="sub"),
    ):
        pass


def test_in_a_harness_it_leaves_the_handlers_to_the_harness():
    bus, handled, before = Bus("shop"), [], own_threads()

    @bus.handler
    def add(message: Add) -> None:
        handled.append(message.number)

    with Harness(bus) as test, bus.running():
        bus.send(Add("a", 1))
        assert own_threads() <= before and handled == []
        test.drain()
    assert handled == [1]


def test_sends_and_the_stop_need_no_thread_of_the_loops_default_executor(bus):
    release = threading.Event()

    async def serve():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        blocked = asyncio.create_task(asyncio.to_thread(release.wait, 100))
        async with bus.running():
            await bus.asend(Add("a", 1))
        assert not blocked.done()
        release.set()

    asyncio.run(serve())


def test_an_application_that_cancels_all_its_tasks_spends_no_attempt(bus, store_url):
    async def serve():
        began, runs = asyncio.Event(), []

        @bus.handler(retry=Retry(attempts=1))
        async def add(message: Add) -> None:
            runs.append(message)
            began.set()
            if len(runs) == 1:
                await asyncio.Event().wait()

        async with bus.running(until_idle=True):
            await bus.asend(Add("a", 1))
            await began.wait()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
        return len(runs)

    assert (asyncio.run(serve()), unfinished(store_url)) == (2, [])


def test_a_script_that_never_calls_stop_exits(sqlite_url, new_project):
    project = new_project(sqlite_url)
    script = "from tests.hosting.apps.jobs import bus; bus.running().start()"
    subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, env=os.environ | project.env, check=True
    )
