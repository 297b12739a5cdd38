"""The application on which the operator's tools are tried."""

from contextlib import contextmanager

from postroad.testing import Harness

CARD = "4111-1111"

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
"""


@contextmanager
def in_this_process(project, source):
    """The application's module, with `drain` to run its handlers."""
    app = project.write(source)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.drain = harness.drain
        yield app
