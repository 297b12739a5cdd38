"""A bank that takes payments, a shop that hears of them, and variations."""

import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

from postroad import Context, Exchange, Queue, Topic, command, event
from postroad.brokers import open_transport
from postroad.sending.intake import Intake
from tests.brokers.apps.common import add_roles, is_worker, new_bus, record
from tests.support.database import connection_type

NS = os.environ["NAMESPACE"]
HERE = Path(__file__).parent
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()


@command(f"{NS}.pay", key="account", id="id")
@dataclass
class Pay:
    id: str
    account: str
    number: int


@event(f"{NS}.paid", key="account")
@dataclass
class Paid:
    account: str
    number: int


def bank(**options):
    @bus.handler(**options)
    def pay(payment: Pay, db: Db) -> Paid:
        record(db, payment.account, payment.number)
        return Paid(payment.account, payment.number)


def shop():
    @bus.handler
    def paid(event: Paid, db: Db):
        record(db, event.account, event.number)


def refunds():
    bank(on=f"{NS}.refund")


def stuck_bank():
    @bus.handler
    def pay(payment: Pay):
        (HERE / "began").touch()
        threading.Event().wait()


def bank_with_max_pending_5():
    @bus.handler(max_pending=5)
    def pay(payment: Pay, db: Db):
        record(db, payment.account, payment.number)


def bank_with_max_pending_20():
    @bus.handler(max_pending=20)
    def pay(payment: Pay, db: Db):
        record(db, payment.account, payment.number)
        record(db, "pending", db.execute("select count(*) from postroad_delivery").fetchone()[0])


def propagating():
    bus.propagate = ("tenant", "X-Region", "tier")

    @bus.middleware
    def note_headers(ctx: Context, db: Db):
        record(db, "headers", [ctx.headers.get(name) for name in (*bus.propagate, "private")])
        yield


def noting_tenants():
    @bus.middleware
    def note_tenant(ctx: Context, db: Db):
        record(db, "tenant", [ctx.tenant, ctx.priority, ctx.headers.get("tenant")])
        yield


def paid_on_other_broker():
    bus.bind(Paid, broker=os.environ["OTHER_BROKER"])


def in_existing_queue_and_exchange():
    bus.bind(Pay, Queue(f"{NS} payments"))
    bus.bind(Paid, Exchange(f"{NS} ledger", "PAID"))


def in_existing_topics():
    bus.bind(Pay, Topic(f"{NS}_IN"))
    bus.bind(Paid, Topic(f"{NS}_OUT"))


def reports_idle_checks():
    """Touch a file each time intake has asked whether the broker is drained."""
    transport = open_transport(os.environ["BROKER"])

    def consumer(service, interests, connect=transport.consumer):
        connected = connect(service, interests)

        def is_drained(ask=connected.is_drained):
            answer = ask()
            (HERE / "checked").touch()
            return answer

        connected.is_drained = is_drained
        return connected

    transport.consumer = consumer
    bus.use_broker(transport)


def dies_before_acknowledging():
    @command(f"{NS}.tip")
    @dataclass
    class Tip:
        cents: int

    @bus.handler
    def tip(tip: Tip, db: Db):
        record(db, "tip", tip.cents)

    def accept_and_die(intake, messages, accept=Intake.accept):
        accepted = accept(intake, messages)
        for message in messages:  # A redelivered payment may be in the same batch, in either order.
            if not (death := HERE / f"died-{message.channel}").exists():
                death.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return accepted

    if is_worker():
        Intake.accept = accept_and_die


add_roles(globals())
