"""An event that tests append to another application."""

from dataclasses import dataclass

from postroad import event


@event("orders.viewed")
@dataclass
class OrderViewed:
    order_id: str
