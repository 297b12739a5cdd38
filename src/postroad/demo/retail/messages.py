"""What the parts of the order flow tell each other.

A requisition is what a distribution centre needs. Each supplier that is asked for it gets an order
with a number of its own: requisition 1001 is ordered as 1001-1 and, if that is refused, as 1001-2.
"""

from dataclasses import dataclass
from typing import Literal

from postroad import command, document, event

Units = dict[str, int]  # by item


def requisition_of(order: str) -> str:
    return order.rpartition("-")[0]


@dataclass
class Requisition:
    requisition: str
    centre: str
    units: Units


@command("retail.orders.place", key="requisition", id="requisition")
@dataclass
class PlaceOrder(Requisition):
    pass


@document("retail.orders.priced", key="requisition")
@dataclass
class PricedOrder(Requisition):
    suppliers: list[str]  # the cheapest first


@document("retail.orders.checked", key="requisition")
@dataclass
class CheckedOrder(PricedOrder):
    pass


@event("retail.orders.issued", key="order")
@dataclass
class OrderIssued:
    order: str
    supplier: str
    centre: str
    units: Units


@document("retail.orders.answered", key="order")
@dataclass
class OrderAnswered:
    order: str
    outcome: Literal["confirmed", "refused", "unconfirmed"]
    units: Units  # those confirmed


@event("retail.orders.confirmed", key="order")
@dataclass
class OrderConfirmed:
    order: str
    centre: str
    units: Units


@event("retail.orders.amended", key="order")
@dataclass
class OrderAmended:
    order: str
    centre: str
    units: Units  # more, or fewer if negative


@event("retail.orders.despatched", key="order")
@dataclass
class OrderDespatched:
    order: str
    units: Units


@event("retail.requisitions.closed", key="requisition")
@dataclass
class RequisitionClosed:
    requisition: str
    outcome: Literal["despatched", "for review"]
