from contextlib import closing

import pytest

from postroad.operations import Operations
from postroad.testing import Harness

SHOP = """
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
    if order.item in sold_out:
        raise LookupError(f"no {order.item!r} for order {order.number}, paid with {order.card}")
    if order.item == "new":
        raise Wait(Listed, "new")
    placed.append(order)
    return Placed(order.customer, order.item)

@bus.handler
def ship(event: Placed) -> None:
    if event.item == "anvil":
        raise Reject("too heavy")
"""


@pytest.fixture
def shop(project):
    """The application's module, with `drain` to run its handlers in this process."""
    app = project.write(SHOP)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = harness.drain
        yield app


@pytest.fixture
def ops(project):
    with closing(Operations(project.url, "ada")) as operations:
        yield operations
