"""A publisher."""

from dataclasses import dataclass

from postroad import Bus, event


@event("orders.placed", key="order_id")
@dataclass
class OrderPlaced:
    order_id: str
    cents: int


bus = Bus("orders")
