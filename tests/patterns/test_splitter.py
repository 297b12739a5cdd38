from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from postroad import Bus, Context, DeclarationError, Group, command, document, event
from postroad.testing import chaos


@command("splitting.order", key="id")
@dataclass
class Order:
    id: str
    boxes: list[list[int]]


@document("splitting.box")
@dataclass
class Box:
    items: list[int]


@document("splitting.item")
@dataclass
class Item:
    grams: int


@event("splitting.weighed")
@dataclass
class Weighed:
    grams: int


@document("splitting.packed")
@dataclass
class Packed:
    grams: list[int]


@document("splitting.shipped")
@dataclass
class Shipped:
    id: str
    grams: list[list[int]]
    missing: list[int]


def declare_nested(bus):
    @bus.splitter
    def boxes(order: Order) -> list[Box]:
        return [Box(items) for items in order.boxes]

    @bus.splitter
    async def items(box: Box) -> Iterator[Item]:
        for grams in box.items:
            yield Item(grams)

    @bus.handler
    def weigh(items: list[Item], ctx: Context) -> Weighed:
        for item in reversed(items):
            if item.grams:
                ctx.of(item).send(Weighed(item.grams))

    @bus.aggregator(timeout=10)
    def pack(group: Group[Weighed]) -> Packed:
        return Packed([each.grams for each in group] + [-position for position in group.missing])

    @bus.aggregator(timeout=100)
    def ship(group: Group[Packed]) -> Shipped:
        return Shipped(group.key, [box.grams for box in group], list(group.missing))


def test_nested_and_empty_splits_come_together_in_order(bus, start):
    declare_nested(bus)
    test = start()
    orders = [Order("a", [[1, 2, 3], [], [4]]), Order("b", []), Order("c", [[]]), Order("a", [[5, 5]])]
    bus.send_many(orders)
    test.drain()

    assert sorted((each.id, each.grams) for each in test.sent(Shipped)) == sorted(
        (order.id, order.boxes) for order in orders
    )
    assert test.dead == []


def test_nested_splits_withstand_chaos(bus):
    declare_nested(bus)

    def flow(test):
        bus.send_many([Order("a", [[1, 2], [], [3]]), Order("b", [])])
        test.advance(200)
        assert sorted((each.id, each.grams) for each in test.sent(Shipped)) == [
            ("a", [[1, 2], [], [3]]),
            ("b", []),
        ]

    chaos(flow, bus, runs=10)


def test_a_timed_out_inner_group_still_takes_its_place_in_the_outer(bus, start):
    declare_nested(bus)
    test = start()
    bus.send(Order("a", [[1, 0, 3], [0], [4]]))
    test.advance(200)

    assert test.sent(Shipped) == [Shipped("a", [[1, 3, -2], [4]], [2])]


def test_the_aggregate_answers_the_request_that_was_split(bus, start):
    declare_nested(bus)
    test = start()
    bus.send(Order("a", [[1], []]), reply_to="my.replies")
    test.drain()

    assert test.sent(Shipped) == test.sent(Shipped, to="my.replies") == [Shipped("a", [[1], []], [])]


def test_another_service_gathers_by_naming_the_splitter(bus, start):
    other, groups = Bus("warehouse"), []

    @bus.splitter
    def boxes(order: Order) -> list[Box]:
        return [Box(items) for items in order.boxes]

    @other.aggregator(splitter="shop/boxes", timeout=10)
    def load(group: Group[Box]) -> None:
        groups.append((group.key, len(group), group.complete))

    test = start(bus, other)
    bus.send_many([Order("a", []), Order("b", [[1], [2]]), Box([3])])
    bus.send(Box([4]), headers={"postroadsplit": '[["g", 5, 2, "k"]]'})
    bus.send(Box([5]), headers={"postroadsplit": "nonsense"})
    test.drain()

    assert sorted(groups) == [("a", 0, True), ("b", 2, True)]
    assert [each.reason for each in test.dead] == ["invalid"] * 3


def test_an_aggregator_that_no_splitter_feeds_is_refused(bus):
    @bus.aggregator(timeout=10)
    def load(group: Group[Box]) -> None: ...

    with pytest.raises(DeclarationError, match="splitter='name'"):
        bus.application()
