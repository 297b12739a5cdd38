"""Leaves messages in every state that `postroad status` counts."""

from dataclasses import dataclass

from postroad import Bus, Reject, Wait, command


@command("orders.place", key="customer")
@dataclass
class Place:
    customer: str
    fate: str


@command("orders.cancel", key="order")
@dataclass
class Cancel:
    order: int


bus = Bus("shop")


@bus.handler
def place(order: Place) -> None:
    if order.fate == "reject":
        raise Reject("no \x1b[2J such [bold]customer")
    if order.fate == "wait":
        raise Wait(Cancel, "7")
