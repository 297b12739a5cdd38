"""A subscriber to the orders service."""

from dataclasses import dataclass

from postroad import Bus, Envelope, event


@event("orders.placed")
@dataclass
class Order:
    cents: int


bus = Bus("billing")


@bus.handler
def bill(order: Order) -> None: ...


@bus.handler(on="orders.*")
def archive(anything: Envelope) -> None: ...


@bus.handler(on="stock.#")
def unrelated(anything: Envelope) -> None: ...
