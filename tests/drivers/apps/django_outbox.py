"""A script that sends inside Django's atomic blocks. It takes the store's URL and another database's."""

import sys

import pytest
from django.db import connection, connections, transaction

from postroad import StoreError
from postroad.testing import Harness
from tests.drivers.django_settings import set_up
from tests.drivers.test_outbox import Order, new_bus

set_up(sys.argv[1], other=sys.argv[2])
bus = new_bus(sys.argv[1]).thing

with pytest.raises(ZeroDivisionError), transaction.atomic():
    connection.cursor().execute("insert into own values (1)")
    bus.send(Order("a", 1), tx=connection)
    raise ZeroDivisionError
with transaction.atomic():
    bus.send(Order("a", 2), tx=connections["default"])
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        bus.send(Order("a", 3), tx=connection)
        raise ZeroDivisionError
    connection.cursor().execute("insert into own values (2)")
with transaction.atomic("other"):
    with pytest.raises(StoreError, match="belongs to another database"):
        bus.send(Order("a", 4), tx=connections["other"])
    connections["other"].cursor().execute("select 1")
bus.send(Order("a", 5), tx=connection)  # in autocommit
with Harness(bus, store=connection) as test:
    assert test.sent(Order) == [Order("a", 2), Order("a", 5)]
