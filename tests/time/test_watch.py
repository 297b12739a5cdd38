import asyncio
import threading
from types import SimpleNamespace

import pydantic
import pytest

from postroad import Bus, Context, InvalidMessage, Reject, Workflow
from postroad.core import coroutines
from postroad.sending import polling, watching
from tests.support.database import connection_type
from tests.time.messages import Order, Paid, Shipped, Work, Worked


@pytest.fixture
def shop(bus, store_url):
    @bus.workflow(by="order")
    async def fulfil(order: Order, flow: Workflow):
        await flow.request(Work(1))
        await flow.sleep(60)
        if order.lines:
            await flow.receive(Paid)
        return Shipped(order.order)

    @bus.handler
    def work(message: Work, ctx: Context, db: connection_type(store_url)):
        for percent in (50, 100):
            ctx.progress({"percent": percent})
        return Worked(2)


UPDATES = [Order("a"), Work(1), {"percent": 50}, {"percent": 100}, Worked(2), Shipped("a")]


def test_a_conversation_is_followed_to_its_end_and_can_be_resumed(bus, start, shop):
    start()
    id, _ = bus.send_many([Order("a"), Order("b")])
    updates = list(bus.watch(id))
    assert [each.value for each in updates] == UPDATES
    assert [(each.subscription, each.envelope.type) for each in updates if each.kind == "progress"] == [
        ("work", "time.work")
    ] * 2
    for index, update in enumerate(updates):
        assert list(bus.watch(id, after=str(update.cursor))) == updates[index + 1 :]


def test_a_late_watcher_sees_the_same_order(bus, start, shop):
    async def watch():
        return [each.value async for each in bus.awatch("c")]

    test = start()
    bus.send(Order("a"), correlation_id="c")
    test.advance(60)
    assert asyncio.run(watch()) == UPDATES


def test_a_silent_conversation_times_out_with_its_cursor(bus, start, shop):
    start()
    with pytest.raises(TimeoutError, match=r"watch again with after=\d"):
        list(bus.watch(bus.send(Order("a", 1)), timeout=600))


def test_updates_are_pruned_with_the_log(bus, start, shop):
    test = start()
    id = bus.send(Order("a"))
    list(bus.watch(id))
    test.advance(days=8)
    list(bus.store.pruning.prune())
    assert bus.store.conversations.updates(id, 0) == []


@pytest.mark.parametrize(
    ("value", "remedy"), [(object(), "JSON can hold"), ("x" * 70_000, "64 KiB")], ids=["class", "size"]
)
def test_bad_progress_is_refused(bus, start, value, remedy):
    @bus.handler
    async def work(message: Work, ctx: Context):
        ctx.progress(value)

    test = start()
    bus.send(Work(1))
    with pytest.raises(InvalidMessage, match=remedy):
        test.drain()


def test_a_bad_cursor_is_refused(bus):
    with pytest.raises(InvalidMessage, match="takes the cursor of an update"):
        bus.watch("c", after="1; drop")


def test_a_watch_ends_with_what_was_not_handled(bus, start):
    @bus.handler
    def work(message: Work):
        raise Reject("no")

    start()
    bus.cancel(bus.send(Work(1), correlation_id="c"))
    bus.send(Work(2), correlation_id="c")
    faults = [each.value for each in bus.watch("c") if each.kind == "fault"]
    assert [(each.replier, each.reason) for each in faults] == [
        ("shop/work", "cancelled"),
        ("shop/work", "failed"),
    ]


def test_a_timeout_that_was_not_needed_is_no_fault(bus, start):
    @bus.workflow(by="order")
    async def fulfil(order: Order, flow: Workflow):
        await flow.receive(Paid, timeout=60)

    start()
    id, _ = bus.send_many([Order("a"), Paid("a")])
    assert [each.value for each in bus.watch(id)] == [Order("a")]


def test_a_model_as_progress_has_its_aliases(bus, start):
    class Token(pydantic.BaseModel):
        token_text: str = pydantic.Field(alias="tokenText")

    @bus.handler
    def work(message: Work, ctx: Context):
        ctx.progress(Token(tokenText="hi"))

    start()
    assert [each.value for each in bus.watch(bus.send(Work(1)))] == [Work(1), {"tokenText": "hi"}]


@pytest.fixture
def unhandled(sqlite_url):
    """A bus with no harness, and a conversation that waits for a handler."""
    bus = Bus("shop", sqlite_url)
    yield bus, bus.send(Work(1))
    bus.close()


def test_a_silent_conversation_is_read_once_a_second(unhandled, monkeypatch):
    bus, id = unhandled
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    for module in (coroutines, polling, watching):
        monkeypatch.setattr(module, "time", clock)
    with pytest.raises(TimeoutError):
        list(bus.watch(id, timeout=30))
    assert (pauses[0], pauses[-5:]) == (0.02, [1.0] * 5)


def test_a_send_does_not_queue_behind_watchers(unhandled, monkeypatch):
    bus, id = unhandled
    is_sent = threading.Event()
    monkeypatch.setattr(watching.Watch, "_poll", lambda _: is_sent.wait())

    async def send_among_watchers():
        watchers = [asyncio.ensure_future(anext(bus.awatch(id))) for _ in range(40)]
        try:
            return await asyncio.wait_for(bus.asend(Work(2), id="urgent"), 60)
        finally:
            for each in watchers:
                each.cancel()
            is_sent.set()

    assert asyncio.run(send_among_watchers()) == "urgent"
