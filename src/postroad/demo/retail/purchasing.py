"""A purchase lasts from the checked order to the despatch advice, over as many suppliers as it takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from postroad import Handlers, Process, step
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import (
    CheckedOrder,
    OrderAnswered,
    OrderConfirmed,
    OrderDespatched,
    OrderIssued,
    RequisitionClosed,
    Units,
    requisition_of,
)
from postroad.demo.retail.review import Review
from postroad.demo.retail.settings import DESPATCH_DEADLINE

handlers = Handlers()

Outcome = Iterator[OrderIssued | OrderConfirmed | RequisitionClosed | Review]


@handlers.process(by=lambda message: requisition_of(message.order), name="purchase")
@dataclass
class Purchase:
    centre: str = ""
    units: Units = field(default_factory=dict)
    suppliers: list[str] = field(default_factory=list)
    asked: int = 0
    confirmed: str | None = None  # the order
    despatched: list[str] = field(default_factory=list)  # an advice may overtake its confirmation

    @step(starts=True, by="requisition")
    def begin(self, order: CheckedOrder, process: Process, db: Db) -> Outcome:
        self.centre, self.units, self.suppliers = order.centre, order.units, order.suppliers
        if self.units:
            yield from self._ask_next_supplier(process, db)
        else:
            yield from self._give_up(process, "no line is left to order")

    @step
    def hear_answer(self, answer: OrderAnswered, process: Process, db: Db) -> Outcome:
        if answer.outcome == "refused":
            yield from self._ask_next_supplier(process, db)
        elif answer.outcome == "unconfirmed":
            # A silent supplier may yet deliver, so asking another could bring the goods twice.
            yield from self._give_up(process, f"{answer.order} was not confirmed in time")
        else:
            self.confirmed = answer.order
            process.set_timer(self.chase_despatch, DESPATCH_DEADLINE)
            yield OrderConfirmed(answer.order, self.centre, answer.units)
            yield from self._close_if_despatched(process)

    @step
    def hear_of_despatch(self, despatch: OrderDespatched, process: Process) -> Outcome:
        self.despatched.append(despatch.order)
        yield from self._close_if_despatched(process)

    @step(timer=True)
    def chase_despatch(self, process: Process) -> Review:
        return Review(process.key, "the despatch advice is overdue")

    def _ask_next_supplier(self, process: Process, db: Db) -> Outcome:
        if self.asked == len(self.suppliers):
            yield from self._give_up(process, "every supplier refused" if self.asked else "nobody quoted")
            return
        supplier = self.suppliers[self.asked]
        self.asked += 1
        order = f"{process.key}-{self.asked}"
        heading = order, process.key, supplier, self.centre
        sql(db, "insert into purchase_order values (?, ?, ?, ?, 'sent')", *heading)
        for number, (item, quantity) in enumerate(self.units.items(), 1):
            sql(db, "insert into order_line values (?, ?, ?, ?, null)", order, number, item, quantity)
        yield OrderIssued(order, supplier, self.centre, self.units)

    def _close_if_despatched(self, process: Process) -> Outcome:
        if self.confirmed in self.despatched:
            process.finish()
            yield RequisitionClosed(process.key, "despatched")

    def _give_up(self, process: Process, reason: str) -> Outcome:
        process.finish()
        yield Review(process.key, reason)
        yield RequisitionClosed(process.key, "for review")
