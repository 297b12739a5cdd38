import pytest

from examples.warehouse.warehouse import TABLES, OrderPlaced, OrderShipped, build
from postroad.testing import ChaosFailure, chaos

ORDERS = ["A1", "A2", "A3"]


def every_order_ships_once(bus):
    def flow(test):
        test.execute(TABLES)
        bus.send_many(OrderPlaced(order) for order in ORDERS)
        test.drain()
        assert sorted(shipped.order_id for shipped in test.sent(OrderShipped)) == ORDERS
        assert not test.waiting and not test.dead

    return flow


def test_an_ordinary_test_misses_the_bug(harness):
    bus = build(mended=False)
    every_order_ships_once(bus)(harness(bus))


def test_chaos_finds_the_bug():
    bus = build(mended=False)
    with pytest.raises(ChaosFailure) as found:
        chaos(every_order_ships_once(bus), bus)
    print(found.value)
    [late] = [step for step in found.value.steps if step.endswith("late")]
    assert late.startswith(("bill", "book"))


def test_the_mended_warehouse_survives():
    bus = build(mended=True)
    chaos(every_order_ships_once(bus), bus, runs=40, sent_twice=[OrderPlaced])
