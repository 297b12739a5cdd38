"""The retailer's bus. The modules are listed as an order passes through them."""

from postroad import Bus
from postroad.demo.retail import (
    amendments,
    assortment,
    catalogue,
    confirmations,
    despatch,
    inbox,
    ordering,
    payments,
    pricing,
    purchasing,
    replenishment,
    review,
    warehouse,
)

bus = Bus("retail")
bus.include(payments, catalogue)
bus.include(
    replenishment,  # a shortage becomes an order, good until the cut-off
    pricing,  # three suppliers quote
    assortment,  # each line is checked
    purchasing,  # the cheapest supplier gets the order, and on a refusal the next
    ordering,  # it goes out in the supplier's format
    inbox,  # answers come back in four formats
    confirmations,  # they are gathered by order
    amendments,  # and changed later
    despatch,  # the goods leave the supplier
    warehouse,  # stock and the distribution centre keep count
    review,  # what needs a person
)
