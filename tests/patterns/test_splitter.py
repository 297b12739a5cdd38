from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from postroad import Bus, Context, DeclarationError, Group, command, document, event
from postroad.testing import chaos
from tests.support.database import query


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


@document("splitting.parcel", id="label")
@dataclass
class Parcel:
    label: str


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

    assert test.sent(Shipped) == [Shipped("a", [[1, 3, -2], [-1], [4]], [])]


def test_the_timeout_counts_from_the_split_until_a_part_arrives(bus, start):
    groups = []

    @bus.splitter
    def boxes(order: Order) -> list[Box]:
        return [Box(items) for items in order.boxes]

    @bus.handler
    def slow(box: Box, ctx: Context) -> Packed:
        ctx.send(Packed(box.items), delay=box.items[0])

    @bus.aggregator(timeout=10)
    def ship(group: Group[Packed]) -> None:
        groups.append((group.key, len(group), group.complete, group.missing))

    test = start()
    bus.send_many([Order("slow", [[8], [16]]), Order("lost", [[30], [40]])])
    test.advance(11)
    assert groups == [("lost", 0, False, [1, 2])]
    test.advance(100)
    assert groups[1:] == [("slow", 2, True, [])]
    assert ([each.reason for each in test.dead], test.waiting) == (["late", "late"], [])


def test_a_split_whose_parts_are_all_repeats_opens_no_group(bus, start):
    groups = []

    @bus.splitter
    def parcels(order: Order) -> list[Parcel]:
        return [Parcel(f"{order.id}-{number}") for number, _ in enumerate(order.boxes)]

    @bus.aggregator(timeout=10)
    def ship(group: Group[Parcel]) -> None:
        groups.append((group.key, len(group), group.complete))

    test = start()
    bus.send_many([Order("a", [[1], [2]]), Order("a", [[1], [2]]), Order("b", [[1]])])
    test.advance(100)

    assert (sorted(groups), test.dead) == ([("a", 2, True), ("b", 1, True)], [])


def test_a_split_that_an_aggregators_where_passes_over_opens_no_group(bus, start):
    groups = []

    @bus.splitter
    def boxes(order: Order) -> list[Box]:
        return [Box(items) for items in order.boxes]

    @bus.aggregator(timeout=10, where=lambda box: sum(box.items) > 5)
    def heavy(group: Group[Box]) -> None:
        groups.append((group.key, len(group), group.complete))

    test = start()
    bus.send_many([Order("light", [[1]]), Order("heavy", [[9]])])
    test.advance(100)

    assert groups == [("heavy", 1, True)]


def test_a_splits_notice_has_the_key_that_takes_it_to_its_parts(bus, start, store_url):
    @bus.splitter(to="splitting.suborders")
    def suborders(order: Order) -> list[Order]:
        return [Order("parts", [box]) for box in order.boxes]

    test = start()
    bus.send_many([Order("a", [[1]]), Order("b", [])])
    test.drain()

    notices = "select key from postroad.message where channel like ? order by seq"
    assert query(store_url, notices, "postroad.splits.%") == [("parts",), ("b",)]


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
