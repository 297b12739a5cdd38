"""Filters for a detour. `SHOP_MODULE` names the loaded shop, whose message type they share."""

import os
import sys

from postroad import Bus

Place = sys.modules[os.environ["SHOP_MODULE"]].Place

bus = Bus("screening")


@bus.handler(on="orders.inspect", to="orders.inspected")
def screen(order: Place) -> Place:
    order.item = order.item.upper()
    return order


@bus.handler(on="orders.idle")
def careless(order: Place) -> Place: ...
