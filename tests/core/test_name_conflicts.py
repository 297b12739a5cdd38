"""Two classes that are declared with one name."""

from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad import Bus, DeclarationError, InvalidMessage, event
from postroad.testing import Harness

CLASH = "Placed and .*Cancelled are both declared as 'namesakes.order'.*give one another name"


@event("namesakes.order")
@dataclass
class Placed:
    order: int


@event("namesakes.order")
@dataclass
class Cancelled:
    order: int


def ship(placed: Placed): ...
def refund(cancelled: Cancelled): ...
def cancel(placed: Placed) -> Cancelled: ...


@pytest.mark.parametrize("handlers", [(ship, refund), (cancel,)])
def test_one_bus_refuses_to_start_with_both(store_url, handlers):
    with closing(Bus("shop")) as bus, pytest.raises(DeclarationError, match=CLASH):
        for handler in handlers:
            bus.handler(handler)
        with Harness(bus, store=store_url):
            pass


def test_a_bus_refuses_to_send_the_one_that_it_does_not_take(store_url):
    with closing(Bus("shop", store_url)) as bus:
        bus.handler(ship)
        with pytest.raises(InvalidMessage, match=CLASH):
            bus.send(Cancelled(1))


def test_each_bus_may_have_a_class_of_its_own(store_url):
    shop, billing, seen = Bus("shop"), Bus("billing"), []
    shop.handler(ship)

    @billing.handler
    def note(cancelled: Cancelled):
        seen.append(cancelled)

    with closing(shop), closing(billing), Harness(shop, billing, store=store_url) as test:
        shop.send(Placed(1))
        test.drain()
    assert seen == [Cancelled(1)]
