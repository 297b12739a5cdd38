"""Schedules, workflows and cancellable handlers, which write what they do to the table `result`."""

import asyncio
import os
from pathlib import Path

from postroad import Bus, Context, Retry, Tick, Workflow
from tests.support.database import connection_type, execute
from tests.support.waiting import eventually
from tests.time.messages import Booked, Order, Paid, Remind, Shipped, Undo, Work, Worked

Db = connection_type(os.environ["POSTROAD_STORE"])

bus = Bus("shop")


def record(db, what, key, value=0):
    execute(db, "insert into result (what, key, value) values (?, ?, ?)", what, str(key), value)


if os.environ.get("TICKS"):

    @bus.schedule(every=0.1, missed="all")
    def count(tick: Tick, db: Db):
        tick.save((tick.cursor or 0) + 1)
        record(db, "tick", round(tick.at.timestamp() * 10), tick.cursor)


@bus.workflow(by="order")
async def fulfil(order: Order, flow: Workflow):
    try:
        total = 0
        for number in range(order.lines):
            total += (await flow.request(Work(number), Worked)).number
        total += sum(each.number for each in await flow.gather(map(Work, range(5)), Worked))
        await flow.sleep(0.05)
        return Shipped(order.order, total + (await flow.receive(Paid)).amount)
    except asyncio.CancelledError:
        flow.send(Undo(int(order.order)))
        raise


@bus.handler
def work(message: Work, ctx: Context, db: Db):
    record(db, "work", ctx.correlation_id, message.number)
    return Worked(message.number)


@bus.handler
def ended(message: Shipped | Undo, db: Db):
    if isinstance(message, Undo):
        record(db, "undone", message.number)
    else:
        record(db, "shipped", message.order, message.total)


@bus.handler
def remind(message: Remind, ctx: Context, db: Db):
    record(db, "reminded", ctx.id)


@bus.handler(where=lambda message: message.step == "cancel")
def cancel(message: Booked):
    return Shipped(f"race {message.user}", bus.cancel(f"race {message.user}"))


@bus.handler(where=lambda message: message.step == "think")
async def think(message: Booked, ctx: Context):
    try:
        ctx.progress("thinking")
        await asyncio.Event().wait()
    finally:
        Path("stopped").touch()


@bus.handler(where=lambda message: message.step.startswith("block"), retry=Retry(delay=0.01))
def block(message: Booked, ctx: Context):
    ctx.progress("blocked")
    eventually(Path("go on").exists)
    assert message.step != "block and fail"
    return Remind(message.user)
