"""An order with a note fails, and quotes the note and a sensitive field in its error."""

import logging
from dataclasses import dataclass

from postroad import Bus, Retry, command


@command("orders.place", key="customer", id="number", sensitive="card")
@dataclass
class Place:
    number: str
    customer: str
    note: str
    card: str = "4111-1111"


bus = Bus("shop")


@bus.handler(retry=Retry(attempts=2, delay=0.01))
def place(order: Place) -> None:
    logging.getLogger("shop").warning("placing %s", order)
    if order.note:
        raise ValueError(f"{order.note} on {order.card}")
