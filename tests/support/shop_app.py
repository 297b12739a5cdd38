"""The application on which the operator's tools are tested."""

from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Reject, Retry, Wait, command, event

HERE = Path(__file__).parent


@command("orders.place", key="customer", id="number", sensitive="card")
@dataclass
class Place:
    number: str
    customer: str
    item: str = "tea"
    card: str = "4111-1111"


@event("orders.placed", key="customer")
@dataclass
class Placed:
    customer: str
    item: str


@event("items.listed", key="item")
@dataclass
class Listed:
    item: str


bus = Bus("shop")
sold_out = {"gold", "silver"}
placed = []


@bus.handler(retry=Retry(attempts=1))
def place(order: Place) -> Placed:
    if order.item.split()[0] in sold_out:
        raise LookupError(f"no '{order.item}' for order {order.number}, paid with {order.card}")
    if order.item.startswith("new"):
        raise Wait(Listed, order.item)
    placed.append(order)
    with open(HERE / "placed", "a") as file:  # for a test whose workers are other processes
        print(order.number, order.item, order.card, file=file)
    return Placed(order.customer, order.item)


@bus.handler
def ship(event: Placed) -> None:
    if event.item == "anvil":
        raise Reject("too heavy")
