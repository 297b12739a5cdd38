"""A shop and a depot, each with a store of its own, and a broker between them."""

import os
from dataclasses import dataclass

from postroad import Bus, Reject, command, event

PREFIX = os.environ["PREFIX"]  # The broker is shared with other tests.


@command(f"{PREFIX}.place", key="order")
@dataclass
class Place:
    order: str


@command(f"{PREFIX}.pick", key="order")
@dataclass
class Pick:
    order: str


@event(f"{PREFIX}.picked", key="order")
@dataclass
class Picked:
    order: str


bus = Bus(f"{PREFIX}-shop", broker=os.environ["BROKER"])
depot = Bus(f"{PREFIX}-depot", os.environ["DEPOT_STORE"], broker=os.environ["BROKER"])


@bus.handler
def place(order: Place) -> Pick:
    return Pick(order.order)


@depot.handler
def pick(order: Pick) -> Picked:
    if order.order == "lost":
        raise Reject("the shelf is empty")
    return Picked(order.order)


@bus.handler
def tell(event: Picked) -> None:
    pass
