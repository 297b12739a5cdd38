"""The shop. The senders use its bus, and it has the process and the workflow."""

from dataclasses import dataclass
from datetime import timedelta

from postroad import Bus, Process, Workflow, step
from torture.app.effects import RELEASE, Db, as_tenant, log_run, record
from torture.app.messages import (
    Answer,
    Booking,
    Charge,
    Confirmation,
    Item,
    Order,
    Receipt,
    Release,
    Reserve,
    Trip,
)

bus = Bus("shop")
bus.middleware(as_tenant)


@bus.handler
def file_receipt(receipt: Receipt, db: Db) -> None:
    log_run("receipt", receipt)
    record(db, "receipt", receipt)


@bus.process(by="key")
@dataclass
class Fulfilment:
    key: str = ""
    paid: int = 0

    @step(starts=True)
    def placed(self, order: Order, process: Process) -> None:
        self.key = order.key
        process.request(Charge(order.key, order.number, order.cents))
        process.set_timer(self.unpaid, after=timedelta(days=1))

    @step(reply=True)
    def charged(self, answer: Answer, process: Process) -> None:
        self.paid += answer.cents
        process.cancel_timer(self.unpaid)
        process.set_timer(self.ship, after=1)

    @step(timer=True, finishes=True)
    def ship(self, db: Db) -> None:
        record(db, "shipment", Item(self.key, 1, self.paid))

    @step(timer=True, finishes=True)
    def unpaid(self, db: Db) -> None:
        record(db, "timeout", Item(self.key, 1, 0))


@bus.workflow(by="key", version=RELEASE)
async def travel(trip: Trip, flow: Workflow) -> Booking:
    try:
        rooms = await flow.gather([Reserve(trip.key, number, trip.cents) for number in (1, 2)], Answer)
        await flow.sleep(1)
        await flow.receive(Confirmation, timeout=timedelta(days=1))
    except BaseException:
        flow.send(Release(trip.key, 1, trip.cents))
        raise
    return Booking(trip.key, 1, sum(room.cents for room in rooms))
