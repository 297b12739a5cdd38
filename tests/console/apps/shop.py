"""A shop with a failing handler, a wait, a filter for detours and an aggregator, to fill every page."""

from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Group, Reject, Retry, Wait, command, event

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


@bus.handler(retry=Retry(attempts=1))
def place(order: Place) -> Placed:
    if order.item.split()[0] in sold_out:
        raise LookupError(f"no '{order.item}' for order {order.number}, paid with {order.card}")
    if order.item.startswith("new"):
        raise Wait(Listed, order.item)
    with open(HERE / "placed", "a") as file:
        print(order.number, order.item, order.card, file=file)
    return Placed(order.customer, order.item)


@bus.handler
def ship(event: Placed) -> None:
    if event.item.startswith("unshippable"):
        raise Reject(event.item)


@event("parcels.packed", key="customer")
@dataclass
class Packed:
    customer: str
    number: int


@bus.handler(on="orders.suspect", to="orders.vetted")
def vet(order: Place) -> Place | None:
    return None if order.item == "fake" else order


@bus.aggregator(by="customer", size=3, unique="number", timeout=3600)
def load(group: Group[Packed]) -> None:
    pass
