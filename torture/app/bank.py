"""The bank, with a handler of each kind."""

import os
import time
import uuid
from datetime import timedelta

import msgspec

from postroad import Bus, Context, Group, Handlers, Tick, Wait
from torture import plants
from torture.app import with_django, with_sqlalchemy
from torture.app.effects import (
    ON_SQLITE,
    RELEASE,
    SOON,
    Db,
    as_tenant,
    begin,
    execute,
    log_run,
    record,
    tenant,
)
from torture.app.messages import (
    Answer,
    Approval,
    Booking,
    Charge,
    Click,
    Deposit,
    Entry,
    Item,
    Line,
    Payment,
    Payout,
    Receipt,
    Refund,
    Release,
    Reminder,
    Report,
    Reserve,
    Transfer,
    Withdrawal,
)
from torture.checker.ticks import TICK_SECONDS

plants.patch_worker(os.environ.get("TORTURE_PLANT"))

plain = Handlers()
plain.middleware(as_tenant)


@plain.handler
def post_entries(entries: list[Entry], db: Db) -> None:
    log_run("entry", *entries)
    rows = "json_each(?) order by key" if ON_SQLITE else "json_array_elements(?::json)"
    execute(
        db,
        "insert into effect (kind, tenant, visible, key, number, cents) "
        f"select 'entry', ?, {'null' if ON_SQLITE else '(select visible_tenants())'}, "
        f"value->>0, cast(value->>1 as int), cast(value->>2 as int) from {rows}",
        tenant.get(),
        msgspec.json.encode([(each.key, each.number, each.cents) for each in entries]).decode(),
    )


@plain.handler(retry=SOON, batch=200 if RELEASE % 2 else 50)
def count_click(click: Click, db: Db, ctx: Context) -> None:
    begin("click", click, ctx)
    record(db, "click", click)


@plain.handler(retry=SOON)
def pay(payment: Payment, db: Db, ctx: Context) -> None:
    execute(db, "update balance set cents = cents + ? where account = ?", payment.cents, payment.key)
    begin("payment", payment, ctx)
    record(db, "payment", payment)


@plain.handler(retry=SOON)
def pay_out(payout: Payout, ctx: Context) -> None:
    begin("payout", payout, ctx)
    # With no `db` and a new id at each run, only the claim check stops a second run from committing.
    ctx.send(Receipt(payout.key, payout.number, payout.cents), id=uuid.uuid4().hex)


@plain.handler
def move(movement: Deposit | Withdrawal, db: Db, ctx: Context) -> None:
    begin("movement", movement, ctx)
    record(db, "movement", movement)


@plain.handler(batch=50)
def write_report(report: Report, db: Db, ctx: Context) -> None:
    begin("report", report, ctx)
    # Turns are taken between claims, and one claim of a handler that takes no time can be a whole flood.
    time.sleep(0.002)
    record(db, "report", report)


@plain.handler
def file(item: Reminder | Transfer | Booking | Release, db: Db, ctx: Context) -> None:
    begin(ctx.channel, item, ctx)
    record(db, ctx.channel, item)


@plain.handler
def answer(request: Charge | Reserve, db: Db, ctx: Context) -> Answer:
    begin(ctx.channel, request, ctx)
    record(db, ctx.channel, request)
    return Answer(request.key, request.number, request.cents)


@plain.handler
def approve(approval: Approval, db: Db) -> None:
    execute(db, "insert into approval values (?) on conflict do nothing", approval.key)
    record(db, "approval", approval)


@plain.handler
def refund(refund: Refund, db: Db) -> None:
    if not execute(db, "select 1 from approval where key = ?", refund.key).fetchall():
        raise Wait(Approval, refund.key)
    record(db, "refund", refund)


@plain.aggregator(by="key", size=4, unique="number", timeout=timedelta(days=1))
def total(group: Group[Line], db: Db) -> None:
    record(db, "total", Item(group.key, 1, sum(line.cents for line in group)))


@plain.schedule(every=TICK_SECONDS, missed="all")
def count_tick(tick: Tick, db: Db) -> None:
    tick.save((tick.cursor or 0) + 1)
    execute(db, "insert into tick (at, count) values (?, ?)", round(tick.at.timestamp()), tick.cursor)


bus = Bus("bank")
for handlers in (plain, with_sqlalchemy.handlers, with_django.handlers):
    bus.include(handlers)
